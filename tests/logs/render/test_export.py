"""Exported CSV and Parquet files."""

import tracemalloc

import duckdb
import pytest

from meters import read_log, read_runs
from meters._cli import main
from tests.logs.samples import train_steps, val_pass
from tests.support import ROOT, lines, quiet, read_lines, write_run


@pytest.mark.slow
def test_a_sparse_csv_export_streams(tmp_path):
    (tmp_path / "log").write_text(
        lines(*({"_type": "train_iter", "step": n, f"k{n % 2000}": n} for n in range(6000)))
    )
    tracemalloc.start()
    main(["export", str(tmp_path / "log"), "-o", str(tmp_path / "x.csv")])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 2000 * 8 / 2
    header, *_, last = (line.split(",") for line in (tmp_path / "x.csv").read_text().splitlines())
    filled = {key: cell for key, cell in zip(header, last, strict=True) if cell and key.startswith("k")}
    assert filled == {"k1999": "5999"}


@quiet
def test_the_manuals_duckdb_query_runs_on_exports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, epochs in (("a", [0]), ("b", [0, 1, 2])):
        main(["export", str(write_run(tmp_path / name, epochs)), "-o", f"tables/{name}.parquet"])
    query = (ROOT / "docs/logs.md").read_text().partition("```sql\n")[2].partition("```")[0]
    assert duckdb.sql(query).fetchall() == [("tables/b.parquet", 10, 2), ("tables/a.parquet", 30, 1)]


def exported(path, *options):
    table = path.with_name("table.csv")
    assert main(["export", str(path), "-o", str(table), *options]) == 0
    return read_log(table)


@quiet
@pytest.mark.parametrize("kind", [None, "train_iter", "train_epoch", "val_epoch"])
def test_a_csv_export_reads_back_as_the_records_that_were_written(tmp_path, kind):
    path = write_run(tmp_path / "log", [0, 1, 2])
    written = [each for each in read_lines(path) if kind in (None, each["_type"])]
    log = exported(path, *(["-t", kind] if kind else []))
    for record, original in zip(log._dicts(None), written, strict=True):
        original.pop("_env", None)
        assert record.pop("timestamp") == pytest.approx(original.pop("timestamp"), abs=1e-6)
        assert record == original


def test_a_csv_export_keeps_nans_names_text_and_the_logs_choice_of_a_best(tmp_path):
    shared = {
        "_type": "val_epoch",
        "name": "0",
        "best_by": "min_loss",
        "line": 7,
        "=a": "-b",
        "ap": [1, None],
    }
    records = [
        shared | {"epoch": f"{epoch}/3", "loss": loss, "accuracy": epoch / 4}
        for epoch, loss in enumerate([0.5, 0.7, None], 1)
    ]
    (path := tmp_path / "log").write_text(lines(*records))
    log = exported(path, "-t", "val_epoch")
    assert list(log._dicts(None)) == records
    assert (log.summary()["best"][0]["value"], log.summary()["nonfinite"]) == (0.5, {"loss": 1})


@pytest.mark.parametrize(("again", "runs", "superseded"), [((30, 40), 1, True), ((10, 20, 30, 40), 2, False)])
def test_an_export_of_val_rows_keeps_their_restarts(tmp_path, again, runs, superseded):
    first = [*train_steps(10, 20), val_pass(20, 3.0), *train_steps(30, 40), val_pass(40, 1.0)]
    (path := tmp_path / "log").write_text(lines(*first, *train_steps(*again), val_pass(40, 2.0)))
    log = exported(path, "-t", "val_epoch")
    assert (log.summary()["runs"], log.summary()["best"][0]["value"]) == (runs, 2)
    assert log.to_polars().select("attempt", "superseded").rows() == [(1, False), (1, superseded), (2, False)]


@quiet
@pytest.mark.parametrize("options", [[], ["-t", "val_epoch"]])
def test_an_export_beside_its_log_is_no_second_run(tmp_path, options):
    exported(write_run(tmp_path / "stats.jsonl", [0, 1]), *options)
    assert len(read_runs(tmp_path)) == 1


@pytest.mark.parametrize(
    "record",
    [
        {"_type": "test_epoch", "top1_acc": 71.5},
        {"_type": "run_end", "_v": 1, "step": 3, "error": 'RuntimeError: "a", b\n\nand c', "finished": False},
    ],
    ids=["no position", "several lines"],
)
def test_an_unusual_row_reads_back_too(tmp_path, record):
    (path := tmp_path / "log").write_text(lines(record))
    assert list(exported(path, "-t", record["_type"])._dicts(None)) == [record]
