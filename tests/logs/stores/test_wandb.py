"""What W&B's own client writes offline."""

import shutil
import signal
import sys

import pytest
import wandb

from meters import MetersWarning, read_log, read_runs
from meters._cli import main
from meters.logs._watch import LogWatcher
from meters.sinks import WandB
from tests.logs.stores.support import measurements, records_of, snapshot, train_with
from tests.support import python, quiet

pytestmark = pytest.mark.slow

SWEEP = """
import wandb

def start(name, lr):
    run = wandb.init(name=name, config={"optim": {"lr": lr}, "api_key": "hunter2"})
    run.config.update({"seed": 3})
    for step in range(4):
        print(f"step {step} loss {lr + 1 / (step + 1):.4f}")
        histogram = wandb.Histogram([1.0, 2.0])
        run.log({"train": {"loss": lr + 1 / (step + 1)}, "weights": histogram, "grad_norm": 2.5})
    run.log({"val/loss": lr, "val/f1": float("nan")})
    return run

run = start("first name", 0.5)
run.name = "renamed"
run.finish()
start("exits", 0.25).finish(exit_code=3)
run = start("preempted", 0.75)
run.mark_preempting()
run.finish(exit_code=1)
start("raises", 0.125)
raise MemoryError("no room")
"""

KILLED = """
import glob, os, signal, sys, psutil, wandb

run = wandb.init(name="killed", config={"notes": "x" * 50_000})
[path] = glob.glob(os.path.join(run.dir, "..", "*.wandb"))
for step in range(100_000):
    run.log({"loss": 1 / (step + 1)})
    if os.path.getsize(path) > 5 * 2**15:
        break
for process in [*psutil.Process().children(recursive=True), psutil.Process()]:
    process.send_signal(signal.SIGKILL)
"""


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    done = python("-c", SWEEP, cwd=folder, env={"WANDB_DIR": str(folder)}, check=False)
    assert "MemoryError: no room" in done.stderr
    return folder / "wandb"


@pytest.fixture(scope="module")
def killed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    done = python("-c", KILLED, cwd=folder, env={"WANDB_DIR": str(folder)}, check=False)
    assert done.returncode == -signal.SIGKILL, done.stderr
    [file] = folder.glob("wandb/offline-*/*.wandb")
    return file


def file_of(sweep, name):
    return sweep / read_runs(sweep)[name].summary()["files"][0]


def test_a_sweep_has_its_names_settings_and_statuses(sweep):
    rows = read_runs(sweep).table()[["run", "status", "config/optim/lr", "best"]].to_numpy().tolist()
    assert sorted(rows) == [
        ["exits", "crashed", 0.25, 0.25],
        ["preempted", "stopped", 0.75, 0.75],
        ["raises", "crashed", 0.125, 0.125],
        ["renamed", "finished", 0.5, 0.5],
    ]


def test_a_crash_is_quoted_from_the_console_or_else_by_its_exit_code(sweep):
    runs = read_runs(sweep)
    assert runs["raises"].check().findings[-1].message.endswith("MemoryError: no room")
    assert runs["exits"].check().findings[-1].message.endswith("exit code 3")


def test_the_file_and_its_folder_give_the_records_with_secrets_masked(sweep):
    file = file_of(sweep, "renamed")
    expected = [
        {"_type": "run_start", "config": {"optim": {"lr": 0.5}, "api_key": "***", "seed": 3}},
        *({"_type": "train_iter", "step": n, "loss": 0.5 + 1 / (n + 1), "grad_norm": 2.5} for n in range(4)),
        {"_type": "val_epoch", "step": 4, "loss": 0.5, "f1": None},
        {"_type": "run_end", "finished": True},
    ]
    assert records_of(read_log(file)) == records_of(read_log(file.parent)) == expected


def test_the_report_shows_the_sweep_and_changes_nothing(sweep, tmp_path):
    before = snapshot(sweep)
    assert main(["report", str(sweep), "-o", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert [word in page for word in ("renamed", "optim/lr", "no room", "hunter2")] == [
        True,
        True,
        True,
        False,
    ]
    assert snapshot(sweep) == before


def test_one_log_of_a_sweep_has_to_be_named(sweep):
    with pytest.raises(IsADirectoryError, match=r"4 logs \(.*renamed in offline-run.*name one, such as"):
        read_log(sweep)


def test_a_missing_extra_is_named(sweep, monkeypatch, capsys):
    file = file_of(sweep, "renamed")
    monkeypatch.setitem(sys.modules, "wandb.proto.wandb_internal_pb2", None)
    with pytest.raises(ImportError, match=r"meters\[wandb\]"):
        read_log(file)
    main(["runs", str(sweep)])
    assert capsys.readouterr().err.count("pip install 'meters[wandb]'") == 4


@quiet
def test_a_killed_run_is_read_up_to_its_last_whole_record(killed):
    log = read_log(killed)
    losses = [record.loss for record in log.records("train_iter")]
    assert len(losses) > 50
    assert losses == [1 / (step + 1) for step in range(len(losses))]
    assert {problem.reason for problem in log.problems} <= {"is a record that is cut off"}
    assert next(log.records("run_start")).config == {"notes": "x" * 50_000}  # It spans two blocks.
    assert log.check().status == "running"


@quiet
def test_a_killed_run_is_stopped_once_it_is_stale(killed):
    assert read_log(killed).check(stale=0).status == "stopped"


def test_a_run_that_was_killed_before_anything_was_written_is_explained(tmp_path):
    (tmp_path / "run-a.wandb").touch()
    with pytest.raises(ValueError, match="is empty: W&B writes 32 KiB at a time"):
        read_log(tmp_path)


@quiet
def test_damage_costs_only_its_block(killed, tmp_path):
    data = bytearray(killed.read_bytes())
    data[3 * 2**15 + 100] ^= 0xFF
    (tmp_path / "log").write_bytes(data)
    whole, damaged = (
        [x.step for x in read_log(path).records("train_iter")] for path in (killed, tmp_path / "log")
    )
    assert (damaged[0], damaged[-1]) == (0, whole[-1])
    assert len(whole) / 2 < len(damaged) < len(whole)
    with pytest.warns(MetersWarning, match="is a damaged record"):
        read_log(tmp_path / "log")


def test_watch_follows_a_file_that_is_cut_anywhere(sweep, tmp_path):
    source = file_of(sweep, "raises")
    data, folder = source.read_bytes(), tmp_path / "wandb" / source.parent.name
    folder.mkdir(parents=True)
    watcher, statuses = LogWatcher([str(tmp_path)], None), []
    for start in range(0, len(data), 5):
        with open(folder / source.name, "ab") as file:
            file.write(data[start : start + 5])
        [(name, view)] = watcher.poll().items()
        statuses.append(view.status)
    assert list(dict.fromkeys(statuses)) == ["waiting", "running", "crashed"]
    assert (name, view.note, view.losses) == ("raises", "", [0.125 + 1 / n for n in (1, 2, 3, 4)])


def test_a_runs_console_output_is_no_second_run(sweep, tmp_path):
    source = file_of(sweep, "renamed").parent
    folder = shutil.copytree(source, tmp_path / "wandb" / source.name, symlinks=True)
    (folder / "files/output.log").write_text('{"step": 1, "loss": 77.0}\n{"step": 2, "loss": 66.0}\n')
    assert list(read_runs(tmp_path)) == ["renamed"]


def test_our_own_sinks_run_reads_back_and_is_one_run_with_its_file(tmp_path):
    run = wandb.init(dir=tmp_path)
    run.log({"parameters": 1000})
    train_with([WandB(run), tmp_path / "out/stats.jsonl"])
    run.finish()
    wandb.teardown()
    log = read_log(tmp_path / "wandb")
    assert measurements(log) == measurements(read_log(tmp_path / "out"))
    assert (log.check().status, next(log.records("run_start")).config) == ("finished", {"lr": 0.5, "seed": 1})
    assert list(read_runs(tmp_path)) == ["out"]
