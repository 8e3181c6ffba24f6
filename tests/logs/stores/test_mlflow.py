"""What MLflow's own client writes, to a folder and to SQLite."""

import math
import shutil
import signal
import sqlite3
from contextlib import closing

import mlflow
import pytest
from mlflow.entities import Metric

from meters import MetersWarning, TrainMeter, read_log, read_runs
from meters._cli import main
from meters.logs._watch import LogWatcher
from meters.sinks import MLflow
from tests.logs.stores.support import measurements, records_of, snapshot, train_with
from tests.support import python

pytestmark = pytest.mark.slow

STORES = ("mlruns", "mlflow.db")
PARAMS = {"layers": [1, 2], "id": "007", "amp": True, "data/name": "a\nb", "password": "hunter2"}
STATUSES = {"good": "FINISHED", "bad": "FAILED", "a/killed": "KILLED", "deleted": "FINISHED"}

DIES_IN_A_TRANSACTION = """
import os, signal, sqlite3
database = sqlite3.connect("mlflow.db")
database.execute("PRAGMA cache_size = 1")  # So that the changes reach the file before a commit.
database.execute("UPDATE metrics SET value = value + 1000")
database.execute("CREATE TABLE filler AS SELECT zeroblob(2000000)")
os.kill(os.getpid(), signal.SIGKILL)
"""


def uri_of(store):
    return f"sqlite:///{store}" if store.suffix else store.as_uri()


@pytest.fixture(scope="module", autouse=True)
def allows_folders():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
        yield


@pytest.fixture(scope="module")
def written(tmp_path_factory, allows_folders):
    """The same sweep in both kinds of store."""
    folder = tmp_path_factory.mktemp("mlflow")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("artifacts"))
        for name in STORES:
            write_sweep(mlflow.MlflowClient(uri_of(folder / name)))
    return folder


def write_sweep(client):
    experiment = client.create_experiment("sweep")
    for number, (name, status) in enumerate(STATUSES.items(), 1):
        run = client.create_run(experiment, start_time=1000 * number, run_name=name).info.run_id
        for key, value in (PARAMS | {"lr": number / 10}).items():
            client.log_param(run, key, value)
        metrics = [Metric("train/loss", number / step, 10_000 + step, step) for step in (1, 2, 3)]
        metrics += [Metric("grad_norm", x, 10_000 + n, n) for n, x in enumerate((math.nan, math.inf, 2.0), 1)]
        metrics += [Metric("val_loss", number, 10_005, 3), Metric("system/cpu", 50, 10_006, 0)]
        client.log_batch(run, metrics)
        client.log_batch(run, metrics[:1])  # As after a request that timed out.
        client.set_terminated(run, status, 11_000)
    client.delete_run(run)
    client.create_run(other := client.create_experiment("deleted"), run_name="in a deleted experiment")
    client.delete_experiment(other)


@pytest.fixture(params=STORES)
def store(request, written, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    copy = shutil.copytree if request.param == "mlruns" else shutil.copy
    copy(written / request.param, tmp_path / request.param)
    return tmp_path / request.param


@pytest.fixture
def database(written, tmp_path):
    shutil.copy(written / "mlflow.db", tmp_path)
    return tmp_path / "mlflow.db"


def bests(store):
    return sorted(read_runs(store).table()["best"])


def test_a_sweep_has_its_names_settings_and_statuses_and_no_deleted_run(store):
    rows = read_runs(store).table()[["run", "status", "config/lr", "best"]].to_numpy().tolist()
    assert sorted(rows) == [
        ["a/killed", "stopped", 0.3, 3],
        ["bad", "crashed", 0.2, 2],
        ["good", "finished", 0.1, 1],
    ]


def test_both_stores_give_the_same_records(store):
    assert records_of(read_runs(store)["good"], without=()) == [
        {"_type": "run_start", "timestamp": 1, "config": PARAMS | {"lr": 0.1, "password": "***"}},
        {"_type": "train_iter", "step": 1, "timestamp": 10.001, "loss": 1, "grad_norm": None},
        {"_type": "train_iter", "step": 2, "timestamp": 10.002, "loss": 1 / 2, "grad_norm": None},
        {"_type": "train_iter", "step": 3, "timestamp": 10.003, "loss": 1 / 3, "grad_norm": 2},
        {"_type": "val_epoch", "step": 3, "timestamp": 10.003, "loss": 1},
        {"_type": "run_end", "timestamp": 11, "finished": True},
    ]


def test_the_commands_change_nothing(store, capsys):
    before = snapshot(store.parent)
    assert [main([*command, str(store)]) for command in (["runs"], ["check"], ["watch", "--once"])] == [
        0,
        1,
        0,
    ]
    assert "a/killed: stopped" in capsys.readouterr().out
    assert snapshot(store.parent) == before


def test_the_error_for_several_runs_gives_a_path_that_reads_one(store):
    with pytest.raises(IsADirectoryError, match=r"holds 3 logs \(.*good in ") as caught:
        read_log(store)
    path = caught.value.strerror.partition("such as ")[2].partition(", or use")[0]
    assert read_log(path).counts["train_iter"] == 3


def test_a_run_in_a_database_is_picked_by_its_name(database):
    assert read_log(database / "a/killed").check().status == "stopped"
    with pytest.raises(FileNotFoundError, match="No run has the id or name 'deleted'"):
        read_log(database / "deleted")


def test_watch_follows_a_run_through_its_end_and_a_resume(store):
    client, watcher = mlflow.MlflowClient(uri_of(store)), LogWatcher([str(store)], None)
    assert "live" not in watcher.poll()
    run = client.create_run(client.get_experiment_by_name("sweep").experiment_id, run_name="live").info.run_id
    seen = []
    for step, status in enumerate(["RUNNING", "RUNNING", "FAILED", "RUNNING", "FINISHED"], 1):
        client.log_metric(run, "loss", 1 / step, step=step)
        client.update_run(run, status)
        seen.append(((view := watcher.poll()["live"]).status, view.position.step))
    assert seen == [("running", 1), ("running", 2), ("crashed", 3), ("running", 4), ("finished", 5)]
    assert view.losses == [1 / step for step in range(1, 6)]


def test_values_without_a_step_are_numbered(store):
    client = mlflow.MlflowClient(uri_of(store))
    run = client.create_run(client.get_experiment_by_name("sweep").experiment_id, run_name="bare").info.run_id
    for loss in (3.0, 2.0, 1.0):
        client.log_metric(run, "loss", loss)
    assert [(each.step, each.loss) for each in read_runs(store)["bare"].records("train_iter")] == [
        (0, 3),
        (1, 2),
        (2, 1),
    ]


def test_our_own_sinks_run_reads_back(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri_of(store))
    client = mlflow.MlflowClient()
    run = client.create_run(client.get_experiment_by_name("sweep").experiment_id, run_name="ours").info.run_id
    train_with([MLflow(run), store.parent / "out/stats.jsonl"])
    log = read_runs(store)["ours"]
    assert measurements(log) == measurements(read_log("out"))
    assert (next(log.records("run_start")).config, log.summary()["restarts"]) == ({"lr": 0.5, "seed": 1}, 0)
    assert sorted(read_runs(store.parent)) == ["a/killed", "bad", "good", "out"]


def test_our_sinks_names_that_clash_as_paths_read_back_also_after_a_resume(store, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri_of(store))
    client = mlflow.MlflowClient()
    run = client.create_run(client.get_experiment_by_name("sweep").experiment_id, run_name="ours").info.run_id
    extras = [{"a": 1, "b/x": 2, "c__": 3}, {"b": 4, "a/x": 5}]
    state = TrainMeter(sinks=()).state_dict()
    for lr, extra in zip((0.5, 0.25), extras, strict=True):
        with TrainMeter(log_period=1, config={"lr": lr}, sinks=MLflow(run)) as train:
            train.load_state_dict(state)
            for _ in train.track(range(1)):
                train.update_stats(loss=1.0, extra=extra)
            train.log_epoch_stats()
            state = train.state_dict()
    log = read_log(store / run if store.suffix else next(store.glob(f"*/{run}")))
    rows = [each for each in records_of(log) if each["_type"] == "train_iter"]
    assert [{key: row[key] for key in extra} for row, extra in zip(rows, extras, strict=True)] == extras
    assert next(log.records("run_start")).config == {"lr": 0.5, "lr/from_step_1": 0.25}
    marked = {name for name in client.get_run(run).data.metrics if "__" in name and "epoch" not in name}
    assert marked == {"train/c__", *(() if store.suffix else ("train/b__", "train/a__/x"))}


def test_a_torn_value_is_a_problem_and_costs_nothing_else(written, tmp_path):
    shutil.copytree(read_runs(written / "mlruns")["good"].summary()["files"][0], tmp_path / "run")
    with open(tmp_path / "run/metrics/train/loss", "a") as file:
        file.write("10009 0.2")
    with pytest.warns(MetersWarning, match=r"cut off \(in metrics/train/loss\)"):
        assert read_log(tmp_path / "run").counts["train_iter"] == 3


def test_a_closed_database_in_wal_mode_gets_no_file_beside_it(database):
    with closing(sqlite3.connect(database)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
    before = snapshot(database.parent)
    assert bests(database) == [1, 2, 3]
    assert snapshot(database.parent) == before


@pytest.mark.parametrize("endings", [("", "-wal", "-shm"), ("", "-wal")])
def test_values_that_are_only_in_the_wal_are_read_and_stay_there(database, tmp_path_factory, endings):
    copy = tmp_path_factory.mktemp("copy")
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        writer.execute("PRAGMA journal_mode = WAL")
        writer.execute("UPDATE metrics SET value = 10 * value WHERE key = 'val_loss'")
        assert python("-m", "meters", "runs", database, "--format", "csv").stdout.count(",30.0,") == 1
        for ending in endings:
            shutil.copy(f"{database}{ending}", copy)
    before = snapshot(copy)
    assert bests(copy) == [10, 20, 30]
    assert snapshot(copy) == before


def test_a_killed_writers_journal_is_honoured_and_left_alone(database):
    assert python("-c", DIES_IN_A_TRANSACTION, cwd=database.parent, check=False).returncode == -signal.SIGKILL
    before = snapshot(database.parent)
    assert database.with_name("mlflow.db-journal") in before
    assert bests(database) == [1, 2, 3]
    assert snapshot(database.parent) == before


def test_a_database_is_known_by_its_tables(database):
    database.rename(database.with_name("tracking #1?.sqlite"))
    with closing(sqlite3.connect(database.with_name("optuna.db"))) as other:
        other.execute("CREATE TABLE trials (number)")
    assert bests(database.parent) == [1, 2, 3]


def test_a_damaged_database_is_named_as_one(database):
    database.write_bytes(database.read_bytes()[:5000])
    with pytest.raises(OSError, match="SQLite can't read this database"):
        read_log(database)


def test_a_folder_of_artifacts_points_to_its_database(database):
    (database.parent / "mlruns/1").mkdir(parents=True)
    with pytest.raises(IsADirectoryError, match=r"its runs are in .*mlflow\.db"):
        read_log(database.parent / "mlruns")
