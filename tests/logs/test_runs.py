"""Many runs: finding them, their table, and the commands that judge them."""

import csv
import json
import re
import statistics
import sys

import numpy as np
import pytest
from torch.utils.tensorboard import SummaryWriter

from meters import MetersWarning, read_log, read_runs
from meters._cli import main
from tests.logs.samples import write_sweep_run
from tests.support import python, quiet


def test_the_table_has_a_row_for_each_run(sweep):
    runs = read_runs(sweep)
    assert (
        list(runs)
        == [f"lr{lr}/seed{seed}" for lr in (0.03, 0.1) for seed in range(3)]
        == list(read_runs("sweep/*/*/*.jsonl"))
    )
    assert runs.table().to_dict("records")[1] == pytest.approx(
        {
            "run": "lr0.03/seed1",
            "status": "finished",
            "epoch": 3,
            "step": 60,
            "best_key": "top1_err",
            "best": 4,
        }
        | {"best_epoch": 3, "elapsed": 6, "samples_per_sec": 40, "config/optim/lr": 0.03, "config/seed": 1}
        | {"place": 2, "tied": False}
    )
    for frame in (runs.to_pandas("val_epoch"), runs.to_polars("val_epoch")):
        assert list(frame["run"]) == [name for name in runs for _ in range(3)]


def test_a_group_says_what_it_left_out(sweep):
    rows = read_runs(sweep).table(group="lr")[["lr", "n", "best_mean", "best_std", "left_out"]].to_numpy()
    assert rows == pytest.approx(
        np.array([[0.03, 3, 4, 1, 0], [0.1, 2, 11.5, statistics.stdev([11, 12]), 1]])
    )
    assert list(read_runs(sweep).table(group=lambda name: name[-1])["left_out"]) == [1, 0, 0]
    with pytest.raises(ValueError, match="those that differ are optim/lr, seed"):
        read_runs(sweep).table(group="rate")


def test_a_file_that_cannot_be_read_is_reported_and_stops_nothing(sweep, tmp_path):
    (tmp_path / "sweep/broken\x1b[2J.jsonl").write_bytes(bytes(range(256)))
    with pytest.warns(MetersWarning) as caught:
        runs = read_runs([sweep, "missing.jsonl"])
    assert (len(runs), [problem.line for problem in runs.problems]) == (6, [0, 0])
    assert r"broken\x1b[2J.jsonl is left out: is a binary file" in str(caught[0].message)


def test_a_file_with_several_runs_gives_several(tmp_path, clock):
    for lr in (0.1, 0.2):
        write_sweep_run(tmp_path / "all.jsonl", clock, lr=lr)
    runs = read_runs(tmp_path)
    assert runs.table()[["run", "best", "config/optim/lr"]].to_numpy().tolist() == [
        ["all.jsonl#1", 10, 0.1],
        ["all.jsonl#2", 20, 0.2],
    ]
    assert [log.counts["run_start"] for log in runs.values()] == [1, 1]


def test_a_folder_of_one_run_is_a_log_and_of_several_is_not(sweep):
    assert read_log("sweep/lr0.1/seed1").counts["val_epoch"] == 3
    with pytest.raises(IsADirectoryError, match=r"holds 6 logs.*read_runs"):
        read_log(sweep)


def test_check_exits_1_for_a_failed_run(sweep, capsys):
    assert main(["check", "sweep/lr0.03"]) == 0
    assert main(["check", sweep]) == 1
    assert "seed0/stats.jsonl: diverged\n  diverged since step 21: loss is NaN" in capsys.readouterr().out
    assert main(["check", sweep, "--json", "--stale", "10m", "--fail-on", "crashed", "spike"]) == 0
    assert [each["status"] for each in json.loads(capsys.readouterr().out)].count("diverged") == 1
    assert main(["check", "sweep/lr0.03", "missing"]) == 2


def test_compare_prints_settings_and_fails_on_a_sure_slowdown(tmp_path, clock, capsys):
    write_sweep_run(a := str(tmp_path / "a"), clock, lr=0.1)
    write_sweep_run(b := str(tmp_path / "b"), clock, lr=0.2, dt=0.15)
    statuses = [
        main(["compare", *pair, "--max-slowdown", most])
        for *pair, most in ((a, b, "10%"), (a, b, "60%"), (b, a, "0"))
    ]
    assert statuses == [1, 0, 0]
    assert re.search(r"config/optim/lr +0.1 +0.2", capsys.readouterr().out)


@quiet
def test_a_tilde_a_quoted_pattern_and_a_closed_stdin(sweep, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert main(["export", "sweep/lr0.03/*/stats.jsonl", "--output=~/t.csv"]) == 0
    assert (
        len({row["file"] for row in csv.DictReader((tmp_path / "home/t.csv").read_text().splitlines())}) == 3
    )
    code = "import sys; sys.stdin = None; from meters._cli import main; sys.exit(main(sys.argv[1:]))"
    done = python("-c", code, "export", "-", "-o", "x.csv", check=False)
    assert (done.returncode, done.stderr) == (
        2,
        "meters: standard input is closed, so - can't be read; name a file\n",
    )


def test_a_job_that_died_before_its_first_record_is_reported(sweep, tmp_path, capsys):
    (tmp_path / "sweep/lr0.03/job.err").write_text(
        "Traceback (most recent call last):\nMemoryError: no room\n"
    )
    assert main(["check", "sweep/lr0.03"]) == 2
    assert "job.err is left out: has no records, and ends in a crash: MemoryError" in capsys.readouterr().err


def test_without_the_extra_the_event_file_is_left_out_and_not_its_folder(sweep, tmp_path, monkeypatch):
    with SummaryWriter(tmp_path / "sweep/lr0.03/seed0") as writer:
        writer.add_scalar("loss", 1.0, 1)
    for name in [name for name in sys.modules if name.partition(".")[0] == "tensorboard"]:
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.warns(
        MetersWarning, match=r"seed0/events\.out\.tfevents\S+ is left out: this needs tensorboard"
    ):
        assert len(read_runs("sweep/lr0.03")) == 3


def test_fresh_logs_with_no_total_count_once_they_are_stale(tmp_path):
    for name, loss in (("a", 1.5), ("b", 2.5)):
        (tmp_path / f"{name}.csv").write_text(f"epoch,val_loss\n1,{loss}\n")
    tables = [read_runs(tmp_path, stale=stale).table(group=len) for stale in (None, 0)]
    assert [(table["n"][0], table["left_out"][0]) for table in tables] == [(0, 2), (2, 0)]
