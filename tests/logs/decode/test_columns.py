"""Reading by column gives what reading row by row does."""

import csv
import io
import json
import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from meters import MetersWarning, TrainMeter, ValMeter, read_log
from meters.logs._decode import dtypes
from meters.logs._decode.literals import read_dict
from meters.logs._files import byte_reader
from meters.logs._table import frames
from meters.metrics import PerClass
from tests.support import lines

NUMBERS = st.one_of(st.integers(-(10**9), 10**9), st.floats(), st.none())
ROWS = st.lists(st.tuples(NUMBERS, NUMBERS, NUMBERS), min_size=1, max_size=30)
SPELLINGS = st.sampled_from(["{!r}", " {!r} ", '"{!r}"', "{:+}"])


def plain_records(text):
    """The rule for rows, one row at a time, for a table of `step`, `a`, `b` and `val_c`."""
    for row in csv.DictReader(io.StringIO(text)):
        step = int(row.pop("step"))
        cells = {key: float(cell) for key, cell in row.items() if cell}
        cells = {key: x if math.isfinite(x) else None for key, x in cells.items()}
        if train := {key: x for key, x in cells.items() if key != "val_c"}:
            yield {"_type": "train_iter", "step": step} | train
        if "val_c" in cells:
            yield {"_type": "val_epoch", "step": step, "c": cells["val_c"]}


@given(ROWS, SPELLINGS, st.sampled_from([64, 2**17]))
def test_a_table_reads_as_with_the_csv_module_and_float(tmp_path, monkeypatch, rows, spelling, chunk):
    monkeypatch.setattr(byte_reader, "CHUNK", chunk)
    cells = [["" if x is None else spelling.format(x) for x in row] for row in rows]
    text = "step,a,b,val_c\n1,1,2,3\n" + "".join(f"{step},{','.join(x)}\n" for step, x in enumerate(cells, 2))
    (tmp_path / "log").write_text(text)
    assert list(read_log(tmp_path / "log")._dicts(None)) == list(plain_records(text))


@given(ROWS, st.sampled_from([64, 2**17]))
def test_json_rows_read_as_the_same_table_does(tmp_path, monkeypatch, rows, chunk):
    monkeypatch.setattr(byte_reader, "CHUNK", chunk)
    dicts = [
        {"step": step, "a": a, "b": b, "val_c": c} for step, (a, b, c) in enumerate([(1, 2, 3), *rows], 1)
    ]
    table = "".join(",".join("" if x is None else repr(x) for x in row.values()) + "\n" for row in dicts)
    (tmp_path / "log").write_text("".join(json.dumps(row) + "\n" for row in dicts))
    assert list(read_log(tmp_path / "log")._dicts(None)) == list(plain_records(f"step,a,b,val_c\n{table}"))


@pytest.mark.parametrize("cell", ["true", "[1]", "{}", "1 2", "0x10", "1_0"])
def test_a_cell_that_only_looks_like_a_number_stays_text(read, cell):
    assert [row["a"] for row in read(f"step,a,b\n1,{cell},1\n2,3,1\n")._dicts(None)] == [cell, 3]


def test_a_torn_line_and_a_nan_in_a_long_table_cost_no_other_row(read):
    rows = [f"{step},{step / 8},0.5" for step in range(1, 40_001)]
    rows[20_000], rows[30_000] = "20001,25", "30001,nan,0.5"
    with pytest.warns(MetersWarning, match="line 20002: is cut off"):
        log = read("\n".join(["step,loss,lr", *rows]))
    table = log.to_pandas("train_iter")
    assert list(table["step"]) == [step for step in range(1, 40_001) if step != 20_001]
    assert table["loss"].sum() == (40_000 * 40_001 / 2 - 20_001 - 30_001) / 8
    assert list(table["line"] - table["step"]) == [1] * 39_999
    assert log.summary()["nonfinite"] == {"loss": 1}


def test_a_table_and_a_summary_make_no_text_of_positions(read, monkeypatch):
    log = read("epoch,iter,eta,loss\n" + "".join(f"{x // 50},{x % 50},{99 - x},1.5\n" for x in range(100)))
    with monkeypatch.context() as patched:
        patched.setattr(dtypes, "_WRITERS", {})
        assert list(log.to_pandas("train_iter")["epoch"]) == [1] * 50 + [2] * 50
    assert [next(log._dicts(None))[key] for key in ("epoch", "iter", "eta")] == ["1", "0", "0:01:39"]


def test_one_step_written_as_a_float_loses_no_row(read):
    rows = [{"iteration": step, "total_loss": 1.5} for step in (19, 39.0, 59)]
    assert list(read(lines(*rows)).to_pandas("train_iter")["step"]) == [20, 40, 60]


def test_our_records_with_as_many_keys_in_another_order_keep_their_values(read):
    records = [
        {"_type": "train_iter", "_v": 1} | row
        for row in ({"a": 1, "b": 2}, {"b": 3, "a": 4}, {"c": 5, "a": 6})
    ]
    assert list(read(lines(*records * 10))._dicts(None)) == records * 10


@pytest.mark.parametrize("classes", [2500, pytest.param(21_841, marks=pytest.mark.slow)])
def test_what_per_class_writes_is_read(tmp_path, classes):
    with TrainMeter(sinks=tmp_path / "log") as train:
        val = ValMeter(train=train, metrics=[PerClass(classes)])
        for _ in range(2):
            val.update_stats(preds=[classes - 1, 0], labels=[classes - 1, classes - 1])
            val.log_epoch_stats()
    log = read_log(tmp_path / "log")
    assert [record[f"recall/{classes - 1}"] for record in log._dicts("val_epoch")] == [0.5, 0.5]


def test_a_table_that_would_not_fit_in_memory_is_refused():
    with pytest.raises(ValueError, match=r"1,000,000,000 rows and 90,000 columns.*one record type"):
        frames.check_size(10**9, 90_000)


@pytest.mark.parametrize("spell", [float, str])
def test_our_records_saved_with_other_numbers_read_as_before(read, spell):
    records = [
        {"_type": "run_start", "_v": 1, "step": 0, "max_steps": 50},
        {"_type": "train_iter", "_v": 1, "step": 10, "loss": 1.5, "nonfinite": {"loss": 2}},
        {"_type": "run_end", "_v": 1, "step": 12, "finished": False},
    ]
    log = read(lines(*json.loads(json.dumps(records), parse_int=spell)))
    assert json.dumps([each["step"] for each in log._dicts(None)]) == "[0, 10, 12]"
    assert log.check().findings[-1].message == "stopped at step 12 of 50"
    assert log.summary()["nonfinite"] == {"loss": 2}


JSON = st.recursive(
    st.one_of(NUMBERS, st.integers(), st.booleans(), st.text()),
    lambda inner: st.one_of(st.lists(inner, max_size=3), st.dictionaries(st.text(), inner, max_size=3)),
    max_leaves=6,
)


@given(st.dictionaries(st.text(), JSON, min_size=1, max_size=4))
def test_a_dict_that_ends_its_line_reads_as_one_that_does_not(data):
    text = f"INFO {json.dumps(data)}"
    assert repr(read_dict(text, 5)) == repr(read_dict(f"{text} and more", 5))
