"""Writers of rows that carry their totals, long form, lists, and writers' quirks."""

import json
import math

import pytest
from torch.utils.tensorboard import SummaryWriter

from meters import MetersWarning, read_log, read_runs
from meters._cli import main
from meters.logs._follow import LogFollower
from tests.support import lines


def values(log, kind, *keys):
    return [tuple(record.to_dict().get(key) for key in keys) for record in log.records(kind)]


def factory_row(step, **more):
    times = {"elapsed_time": f"0:00:{step:02}", "remaining_time": "1 day, 0:00:05"}
    return {
        "current_steps": step,
        "total_steps": 25,
        **more,
        "epoch": step / 25,
        "percentage": 4 * step,
    } | times


FACTORY = [
    factory_row(10, loss=2.0, eval_loss=None, lr=0.1),
    factory_row(10, loss=None, eval_loss=2.5),
    factory_row(20, loss=1.5, lr=0.1),
]


def test_llama_factory_has_its_steps_times_and_val(read):
    log = read(lines(*FACTORY))
    assert log.summary()["format"] == "LLaMA-Factory"
    assert values(log, "train_iter", "step", "loss", "elapsed", "eta") == [
        (10, 2.0, 10, "1 day, 0:00:05"),
        (20, 1.5, 20, "1 day, 0:00:05"),
    ]
    assert values(log, "val_epoch", "step", "loss") == [(10, 2.5)]


def test_llama_factorys_total_gives_the_status(read):
    stopped = read(lines(*FACTORY)).check(stale=0)
    assert (stopped.status, stopped.findings[-1].message) == ("stopped", "stopped at step 20 of 25")
    assert read(lines(*FACTORY, factory_row(25))).check(stale=0).status == "finished"


def swift_row(step, **more):
    progress = {"global_step/max_steps": f"{step}/30", "elapsed_time": "1h 2m 3s", "remaining_time": "9s"}
    return more | {"epoch": step / 30} | progress | {"memory(GiB)": 15.5, "train_speed(iter/s)": 0.2}


def test_an_ms_swift_eval_row_is_no_train_record(read):
    log = read(lines(swift_row(10, loss=2.0), swift_row(10, eval_loss=2.5, eval_runtime=1.0)))
    assert values(log, "train_iter", "step", "elapsed", "eta", "gpu_mem") == [(10, 3723, "0:00:09", "15.50G")]
    assert values(log, "val_epoch", "step", "loss") == [(10, 2.5)]
    assert log.check(stale=0).findings[-1].message == "stopped at step 10 of 30"


def test_stable_baselines_counts_timesteps(read):
    log = read(
        "time/time_elapsed,time/total_timesteps,train/loss,eval/mean_reward\n1,2048,0.5,\n,3000,0.25,7.5\n"
    )
    assert values(log, "train_iter", "step", "loss", "elapsed") == [(2048, 0.5, 1), (3000, 0.25, None)]
    assert values(log, "val_epoch", "step", "mean_reward") == [(3000, 7.5)]


LONG = [(1, "train.loss", 3.0), (1, "lr", 0.5), (2, "train.loss", 2.0), (2, "lr", 0.25), (2, "val/loss", 2.5)]


@pytest.mark.parametrize("column", ["tag", "name", "key", "metric", "event_name"])
@pytest.mark.parametrize("rows", [LONG, sorted(LONG, key=lambda row: row[1])], ids=["by step", "by name"])
def test_long_form_gives_a_record_for_each_step(read, column, rows):
    as_csv = f"step,{column},value\n" + "".join(f"{step},{name},{x}\n" for step, name, x in rows)
    dicts = [{"step": step, column: name, "value": x, "pid": 7} for step, name, x in rows]
    for log in (read(as_csv), read(lines(*dicts)), read(json.dumps(dicts, indent=1))):
        assert values(log, "train_iter", "step", "loss", "lr", "pid") == [
            (1, 3, 0.5, None),
            (2, 2, 0.25, None),
        ]
        assert values(log, "val_epoch", "step", "loss") == [(2, 2.5)]
        assert log.summary()["restarts"] == 0


def test_long_form_keeps_a_resume_and_tells_runs_and_splits_apart(read):
    resumed = "step,tag,value\n" + "".join(f"{x},loss,1.5\n{x},lr,0.1\n" for x in (10, 20, 30, 40, 30, 40))
    assert list(read(resumed).to_pandas("train_iter")["attempt"]) == [1, 1, 1, 1, 2, 2]
    mixed = "run,step,split,metric,value\n" + "".join(
        f"{run},{step},{split},loss,{number}.{step}\n"
        for step in (1, 2, 3)
        for number, run in enumerate("ab")
        for split in ("train", "val")
    )
    log = read(mixed)
    assert log.summary()["runs"] == 2
    for kind in ("train_iter", "val_epoch"):
        assert list(log.to_pandas(kind)["loss"]) == [0.1, 0.2, 0.3, 1.1, 1.2, 1.3]


HISTORY = {"loss": [2.0, math.nan], "val_loss": [2.5, 1.5], "best": 1.5}


@pytest.mark.parametrize(
    "text", [json.dumps(HISTORY), json.dumps(HISTORY, indent=2), repr(HISTORY), f"```\n{HISTORY}\n```"]
)
def test_an_object_of_lists_has_a_row_for_each_epoch(read, text):
    log = read(text)
    assert values(log, "train_epoch", "epoch", "loss") == [("1", 2.0), ("2", None)]
    assert values(log, "val_epoch", "epoch", "loss") == [("1", 2.5), ("2", 1.5)]
    assert log.summary()["nonfinite"] == {"loss": 1}


def test_a_list_of_positions_stands(read):
    assert values(read('{"step": [50, 100], "loss": [2.0, 1.0]}'), "train_iter", "step") == [(50,), (100,)]


def test_lists_of_different_lengths_are_refused_with_their_lengths(read):
    with pytest.warns(MetersWarning, match=r"different lengths \(loss 3, val_loss 1\)"):
        assert read('{"loss": [3.0, 2.0, 1.0], "val_loss": [1.5]}').counts == {}


def test_an_object_of_nested_lists_is_no_log_and_has_no_problem(read):
    with pytest.warns(MetersWarning, match="holds no records"):
        assert read(json.dumps({"model": {"loss": [2.0, 1.0]}}, indent=1)).problems == []


def test_rows_that_hold_a_list_of_losses_are_still_rows(read):
    log = read(lines(*({"head_loss": [1.0, 2.0], "epoch": epoch, "loss": 1.5} for epoch in (1, 2, 3))))
    assert log.counts == {"train_epoch": 3}


def test_ultralytics_time_is_summed_over_resumes_but_not_over_runs(read):
    rows = [(1, 10), (2, 20), (3, 30), (4, 11), (5, 21), (6, 9), (1, 8)]
    log = read(
        "epoch,time,train/box_loss,metrics/mAP50(B)\n" + "".join(f"{x},{y},1.5,0.5\n" for x, y in rows)
    )
    assert list(log.to_pandas("train_epoch")["elapsed"]) == [10, 20, 30, 41, 51, 60, 8]


@pytest.mark.parametrize("due", [{}, {"loss": 0.25, "time": 0.5}], ids=["alone", "with the train values"])
def test_an_mmcv_val_line_marked_train_is_val(read, due):
    def line(iteration, **more):
        return {"mode": "train", "epoch": 1, "iter": iteration, "lr": 0.01, "memory": 1024} | more

    train = {iteration: line(iteration, loss=0.5, time=0.5) for iteration in (900, 950, 1050, 1100)}
    log = read(lines(train[900], train[950], line(500, aAcc=0.9, mIoU=0.4, **due), train[1050], train[1100]))
    assert values(log, "val_epoch", "step", "mIoU", "loss") == [(1000, 0.4, None)]
    expected = [(step, 0.5) for step in train] + [(1000, 0.25)] * bool(due)
    assert values(log, "train_iter", "step", "loss") == sorted(expected)
    assert log.summary()["restarts"] == 0


DETECTRON2 = [
    {"iteration": 19, "total_loss": 2.0, "data_time": 0.25, "time": 0.5, "eta_seconds": 10.0},
    {"iteration": 20, "bbox/APs": math.nan, "bbox/AP": 10.0},
    {"iteration": 39, "total_loss": 1.0, "data_time": 0.25, "time": 0.5, "eta_seconds": 0.0},
    {"iteration": 40, "bbox/APs": math.nan, "bbox/AP": 20.0},
]


def test_detectron2s_closing_result_is_at_its_last_step(read):
    assert values(read(lines(*DETECTRON2)), "val_epoch", "step", "bbox/AP") == [(21, 10.0), (40, 20.0)]


def test_detectron2s_events_give_the_records_of_its_json(read, tmp_path):
    with SummaryWriter(tmp_path / "events") as writer:
        for row in DETECTRON2:
            for key in row.keys() - {"iteration"}:
                writer.add_scalar(key, row[key], row["iteration"])
    from_events = [record.to_dict() for record in read_log(tmp_path / "events").records()]
    for record in from_events:
        del record["timestamp"]
    assert from_events == [record.to_dict() for record in read(lines(*DETECTRON2)).records()]


def test_an_empty_cell_of_a_transformers_table_is_no_key(read):
    log = read("epoch,step,loss,learning_rate,eval_loss,eval_runtime\n0.5,10,2.0,0.1,,\n0.5,10,,,2.5,1.0\n")
    assert log.counts == {"train_iter": 1, "val_epoch": 1}


def test_llama_factorys_last_evaluation_may_count_its_own_batches(read):
    evaluation = factory_row(5, eval_loss=0.5) | {"total_steps": 5, "epoch": 1.0}
    log = read(lines(*FACTORY, factory_row(25, loss=1.0), factory_row(25), evaluation))
    assert (log.check(stale=0).status, log.summary()["best"][0]["step"]) == ("finished", 25)


def test_a_row_with_its_own_loss_is_not_long_form(read):
    log = read("epoch,train_loss,val_loss,metric,value\n1,2.5,3.5,accuracy,0.5\n")
    assert values(log, "val_epoch", "loss") == [(3.5,)]


def test_long_form_runs_that_begin_late_or_only_validate_stay_apart(read, tmp_path):
    def text(*tags):
        rows = [(run, step, tag) for run in (1, 2) for tag in tags for step in (100, 101, 102)]
        return "run,step,tag,value\n" + "".join(f"r{run},{x},{tag},{run}.{x}\n" for run, x, tag in rows)

    (tmp_path / "both.csv").write_text(text("train/loss", "val/loss"))
    table = read_runs(tmp_path / "both.csv", stale=0).table()
    assert (list(table["best"]), set(table["status"])) == ([1.1, 2.1], {"ended"})
    bests = read(text("val/loss")).summary()["best"]
    assert [(each["name"], each["value"]) for each in bests] == [("r1", 1.1), ("r2", 2.1)]


def test_long_form_times_may_be_in_milliseconds(read):
    log = read("key,value,step,timestamp\nloss,1.5,1,1700000000500\n")
    assert values(log, "train_iter", "timestamp") == [(1_700_000_000.5,)]


def test_in_an_object_of_lists_a_null_is_absent_and_a_single_epoch_is_no_position(read):
    log = read('{"train_loss": [3.0, 2.0, 1.0], "val_loss": [null, 2.5, null], "epoch": 3}')
    assert values(log, "val_epoch", "epoch", "loss") == [("2", 2.5)]
    assert (log.counts["train_epoch"], log.summary()["nonfinite"]) == (3, {})


def test_mmcv_train_lines_that_all_have_a_score_stay_train(read):
    train = [{"mode": "train", "epoch": 1, "iter": x, "loss": 0.5, "mAP": 0.9} for x in (10, 20)]
    log = read(lines(*train, {"mode": "val", "epoch": 1, "iter": 5, "mAP": 0.3}))
    assert (log.counts, log.summary()["best"][0]["value"]) == ({"train_iter": 2, "val_epoch": 1}, 0.3)


def test_a_growing_mmcv_log_by_steps_gets_its_step(tmp_path):
    follower = LogFollower(str(path := tmp_path / "log"))
    for step in range(1, 8):
        with open(path, "a") as file:
            file.write(lines({"mode": "train", "epoch": step // 4 + 1, "iter": step, "loss": 0.5}))
        view = follower.poll(None)
    assert view.position.step == 7


@pytest.mark.parametrize(
    ("rows", "status"), [(FACTORY, "stopped"), ([*FACTORY, factory_row(25)], "finished")]
)
def test_an_exported_log_keeps_its_total_and_its_end(tmp_path, rows, status):
    (tmp_path / "log").write_text(lines(*rows))
    assert main(["export", str(tmp_path / "log"), "-o", str(tmp_path / "clean.jsonl")]) == 0
    exported = read_log(tmp_path / "clean.jsonl")
    assert (exported.check(stale=0).status, exported.counts) == (status, read_log(tmp_path / "log").counts)
