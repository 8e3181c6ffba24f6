"""Records and typed columns, in pandas and Polars."""

from datetime import datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest

from meters import MetersWarning, read_log
from meters.logs._table import string_keys
from tests.logs.samples import train
from tests.support import DATA, lines, read_lines, write_run


def test_our_log_comes_back_whole(tmp_path):
    for path in (write_run(tmp_path / "log"), DATA / "format_1.jsonl"):
        assert [record.to_json() for record in read_log(path).records()] == path.read_text(
            "utf-8"
        ).splitlines()


def test_our_tables_are_numeric(tmp_path):
    log = read_log(write_run(tmp_path / "log"))
    assert log.counts == {"train_iter": 30, "train_epoch": 3, "val_iter": 3, "val_epoch": 3}
    for kind in log.counts:
        assert {dtype.kind for dtype in log.to_pandas(kind).dtypes} <= set("ifbmM")
    frame = log.to_pandas("train_iter")
    assert isinstance(frame.index, pd.RangeIndex)
    assert frame["loss"].tolist() == [
        w["loss"] for w in read_lines(tmp_path / "log") if w["_type"] == "train_iter"
    ]
    assert frame.loc[10, ["epoch", "max_epoch", "iter", "epoch_iters", "step", "line"]].tolist() == [
        2,
        3,
        2,
        20,
        22,
        14,
    ]


@pytest.mark.parametrize("copies", [1, 9])
def test_columns_have_their_types_and_a_missing_value_is_null(read, copies):
    full = train("2/9", 3, step=2**60 + 1, eta="-1 day, 23:59:58", timestamp=86400.5, gpu_mem="7.11 GB")
    full |= {"RAM": "1.50/8.00G", "n": 2**60 + 1, "ok": True, "note": "a", "list": [1, 2.5], "line": 0.5}
    full |= {"loss": 1, "nonfinite": {"loss": 2}}
    log = read(lines(*[full] * copies, {"_type": "train_iter", "loss": 0.5}))
    expected = {
        **{"epoch": 2, "max_epoch": 9, "iter": 3, "epoch_iters": None, "step": 2**60 + 1},
        **{"eta": timedelta(seconds=-2), "timestamp": datetime(1970, 1, 2, 0, 0, 0, 500_000, timezone.utc)},
        **{"gpu_mem": 7.11, "ram_used": 1.5, "ram_total": 8, "n": 2**60 + 1, "ok": True, "note": "a"},
        **{
            "list": [1, 2.5],
            "line_": 0.5,
            "loss": 1,
            "nonfinite": 2,
            "nonfinite/loss": 2,
            "attempt": 1,
            "superseded": False,
            "line": 1,
        },
    }
    polars, pandas = log.to_polars("train_iter"), log.to_pandas("train_iter")
    assert polars.row(0, named=True) == expected
    assert pandas.to_dict("records")[0] == expected
    assert (polars["epoch"].dtype, pandas["epoch"].dtype) == (pl.Int64, "Int64")
    present = {key for key, value in polars.row(-1, named=True).items() if value is not None}
    assert present == set(pandas.iloc[-1].dropna().index) == {"loss", "attempt", "superseded", "line"}


def test_a_value_that_fits_no_column_is_pointed_out(read):
    log = read(lines(train(1, 1, loss=1.0, eta="soon"), train(1, 2, loss="high")))
    with pytest.warns(MetersWarning, match="1 of 'loss', 1 of 'eta'"):
        assert log.to_polars()["loss"].to_list() == [1, None]


def test_a_table_is_the_callers_own(read):
    log = read(lines(*[train(1, index, loss=1.0) for index in range(9)]))
    frame = log.to_pandas()
    frame.loc[:, ["loss", "attempt", "epoch"]] = 7
    assert log.to_polars().select("loss", "attempt", "epoch").unique().rows() == [(1, 1, 1)]


def test_several_files_have_a_file_column_and_attempts_of_their_own(tmp_path):
    paths = [write_run(tmp_path / "a", [0, 1, 1]), write_run(tmp_path / "b", [0])]
    frame = read_log(paths).to_polars("val_epoch")
    a, b = map(str, paths)
    assert frame.select("file", "attempt", "line").rows() == [(a, 1, 13), (a, 1, 26), (a, 2, 39), (b, 1, 13)]


@pytest.mark.parametrize("texts", [["a", "", "b"], ["a\nb"], ["a", "b\n"], [""], ["a", None, 1]])
def test_text_of_any_kind_comes_back_as_written(read, texts):
    notes = texts * 12
    records = [{"_type": "train_iter", "_v": 1, "step": n, "note": note} for n, note in enumerate(notes)]
    log = read(lines(*records))
    assert [record.to_dict()["note"] for record in log.records()] == notes
    if 1 not in texts:
        assert log.to_pandas()["note"].tolist() == notes


@pytest.mark.parametrize("key", ["iter", "eta"])
def test_strings_read_together_equal_those_read_alone(key, monkeypatch):
    random = np.random.default_rng(0)
    forms = [
        "{}/{}",
        "{}",
        "{}:{:02}:07",
        "{} days, 3:{:02}:09",
        "-{} day, 23:{:02}:58",
        "0:{:02}:01.{}",
        "{}\n{}",
        "é{}",
    ]
    words = [form.format(*random.integers(0, 70, 2)) for form in forms for _ in range(40)]
    monkeypatch.setattr(string_keys, "_BATCH_SIZE", 3)
    alone = np.vstack([string_keys.read_all(key, [word]) for word in words])
    np.testing.assert_array_equal(string_keys.read_all(key, words), alone)
    assert 0 < np.isnan(alone[:, 0]).sum() < len(words)


def test_a_logged_key_keeps_its_own_numbers_beside_a_derived_column_of_that_name(read):
    log = read(lines(train("1/9", 1, max_epoch=5.5), train("1/9", 2, max_epoch=2**63)))
    frame = log.to_pandas("train_iter")
    assert frame["max_epoch"].tolist() == [9, 9]
    assert frame["max_epoch_"].tolist() == [5.5, 2.0**63]


def test_a_string_is_parsed_once_whatever_reads_it(tmp_path, monkeypatch):
    parsed, read_all = [], string_keys.read_all
    monkeypatch.setattr(
        string_keys,
        "read_all",
        lambda key, strings: parsed.extend([key] * len(strings)) or read_all(key, strings),
    )
    log = read_log(write_run(tmp_path / "log"))
    for _ in range(2):
        log.summary(), log.to_pandas(), log.to_pandas("train_iter"), log.check()
    assert parsed.count("iter") == log.counts["train_iter"] + log.counts["val_iter"]


def test_changing_a_frame_changes_no_later_one(tmp_path):
    log = read_log(write_run(tmp_path / "log"))
    frame = log.to_pandas("train_iter")
    before = frame.copy()
    for name in ("loss", "iter", "gpu_mem", "line", "attempt"):
        frame.loc[:, name] = 0
    assert log.to_pandas("train_iter").equals(before)


def test_a_count_too_large_for_single_precision_survives_the_cache(read):
    log = read(lines(*(train(1, 2**24 + n) | {"iter": str(2**24 + n), "_v": 1} for n in range(9))))
    for _ in range(2):
        assert log.to_pandas()["iter"].tolist() == [2**24 + n for n in range(9)]
