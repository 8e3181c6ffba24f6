"""`finished` means that the run did what it meant to, in today's logs and in those without the key."""

import os
import sys
from contextlib import suppress

import pytest

from meters import TrainMeter, ValMeter, read_log, read_runs
from meters._health.monitor import Monitor
from tests.support import lines, python, quiet, read_lines


@pytest.fixture
def log(tmp_path):
    return tmp_path / "stats.jsonl"


def train_until(meter, clock, last_step, epochs=1, length=100, *, logs_epochs=True):
    for epoch in range(epochs):
        for index in meter.track(range(length), epoch):
            clock.sleep(1)
            meter.update_stats(loss=1.0)
            if is_last := epoch * length + index + 1 == last_step:
                break
        if logs_epochs:
            meter.log_epoch_stats()
        if is_last:
            return


def val_pass(meter, loss):
    meter.update_stats(loss=loss)
    meter.log_epoch_stats()


def status(log):
    """Also as if an earlier release had written the log, which must agree."""
    old = log.with_name("old.jsonl")
    new_keys = ("finished", "max_steps")
    old.write_text(lines(*({k: x for k, x in each.items() if k not in new_keys} for each in read_lines(log))))
    [found] = {read_log(each).check(stale=0).status for each in (log, old)}
    return found


@pytest.mark.parametrize("logs_epochs", [True, False])
@pytest.mark.parametrize(
    ("totals", "last_step", "expected"),
    [
        ({"max_epoch": 3}, 48, "stopped"),
        ({"max_epoch": 3}, 200, "stopped"),
        ({"max_epoch": 3}, 203, "stopped"),
        ({"max_epoch": 3}, 248, "stopped"),
        ({"max_epoch": 3}, 300, "finished"),
        ({"max_epoch": 3}, None, "finished"),
        ({"max_steps": 255}, 48, "stopped"),
        ({"max_steps": 255}, 255, "finished"),
        ({"max_epoch": 3, "max_steps": 155}, 48, "stopped"),
        ({"max_epoch": 3, "max_steps": 155}, 155, "finished"),
        ({"max_epoch": 3, "max_steps": 255}, 255, "finished"),
        ({"max_epoch": 3, "max_steps": 999}, None, "finished"),
        ({}, 48, "finished"),
    ],
)
def test_a_run_is_finished_at_its_total_or_without_one(log, clock, totals, last_step, expected, logs_epochs):
    with TrainMeter(sinks=log, config={}, **totals) as meter:
        train_until(meter, clock, last_step, epochs=3, logs_epochs=logs_epochs)
    assert (read_lines(log)[-1]["finished"], status(log)) == (expected == "finished", expected)


def test_a_run_that_stopped_says_where_and_enters_no_mean(log, clock):
    with suppress(SystemExit), TrainMeter(max_steps=100_000, sinks=log, config={"lr": 1}) as meter:
        val_pass(ValMeter(train=meter), 1.0)
        for step in meter.track(range(100_000)):
            if step == 48:
                sys.exit(0)
    [finding] = read_log(log).check().findings
    assert (finding.kind, finding.step, finding.message) == ("stopped", 48, "stopped at step 48 of 100,000")
    assert read_runs(log).table(group="lr")[["n", "left_out"]].values.tolist() == [[0, 1]]


def test_an_epoch_record_after_a_break_does_not_finish_a_log_without_run_end(log, clock):
    train_until(TrainMeter(max_epoch=1, sinks=log), clock, 48, length=800)
    assert [str(each) for each in read_log(log).check(stale=0).findings] == ["stopped at step 48 of 800"]


def test_epochs_that_are_all_limited_alike_are_whole(log, clock):
    with TrainMeter(max_epoch=2, sinks=log, config={}) as meter:
        for epoch in range(2):
            for index in meter.track(range(100), epoch):
                clock.sleep(1)
                meter.update_stats(loss=1.0)
                if index == 34:
                    break
            meter.log_epoch_stats()
    assert status(log) == "finished"


def test_a_break_from_a_stream_of_unknown_length_is_no_finish(log):
    with TrainMeter(max_epoch=1, sinks=log, config={}) as meter:
        for _ in meter.track(iter(range(100))):
            meter.update_stats(loss=1.0)
            break
        meter.log_epoch_stats()
    assert read_lines(log)[-1]["finished"] is False


@pytest.mark.parametrize("follows", [True, False])
@pytest.mark.parametrize(("last_loss", "expected"), [(2.0, "finished"), (0.5, "stopped")])
def test_ending_on_a_val_pass_that_was_no_best_is_early_stopping(log, clock, follows, last_loss, expected):
    with TrainMeter(max_epoch=9, sinks=log, config={}) as meter:
        val = ValMeter(train=meter) if follows else ValMeter(sinks=log)
        val_pass(val, 1.0)
        train_until(meter, clock, None)
        val_pass(val, last_loss)
        val_pass(ValMeter(train=meter, mode="test"), 1.0)
    assert status(log) == expected


def test_training_on_after_a_val_pass_that_was_no_best_is_no_early_stop(log, clock):
    with TrainMeter(max_epoch=9, sinks=log, config={}) as meter:
        val = ValMeter(train=meter)
        for step in meter.track(range(13)):
            meter.update_stats(loss=1.0)
            if step in (4, 9):
                val_pass(val, step)
    assert status(log) == "stopped"


@pytest.mark.parametrize(("last_step", "finished"), [(48, True), (None, False)])
def test_close_has_the_last_word(log, clock, last_step, finished):
    with TrainMeter(max_epoch=1, sinks=log, config={}) as meter:
        train_until(meter, clock, last_step)
        meter.close(finished=finished)
    assert read_log(log).check().status == ("finished" if finished else "stopped")


def test_close_refuses_what_is_no_answer():
    with pytest.raises(TypeError, match="finished must be True, False or None, not 'no'"):
        TrainMeter(sinks=()).close("no")


@pytest.mark.parametrize("finished", [True, False])
@pytest.mark.parametrize("kind", [ValMeter, TrainMeter])
def test_a_later_evaluation_in_the_same_log_leaves_the_status(log, clock, finished, kind):
    with TrainMeter(max_epoch=9, sinks=log, config={}) as meter:
        train_until(meter, clock, 48)
        meter.close(finished)
    with kind(max_epoch=9, sinks=log, config={}) as meter:
        val_pass(meter if kind is ValMeter else ValMeter(train=meter), 1.0)
    assert read_log(log).check().status == ("finished" if finished else "stopped")


def test_a_kill_before_the_first_log_point_is_not_hidden_by_an_earlier_run(log, clock):
    with TrainMeter(max_epoch=1, sinks=log, config={}) as meter:
        train_until(meter, clock, None)
    script = f"""
import os, signal, meters
for _ in meters.TrainMeter(max_epoch=1, sinks={str(log)!r}, config={{}}).track(range(100)):
    os.kill(os.getpid(), signal.SIGKILL)
"""
    assert python("-c", script, check=False).returncode == -9
    assert read_log(log).check().status == "running"
    assert [str(each) for each in read_log(log).check(stale=0).findings] == ["stopped at step 0 of 100"]


@pytest.mark.parametrize("begin", [TrainMeter.iter_tic, lambda meter: meter.update_stats(loss=1.0)])
def test_a_manual_loop_writes_run_start_with_its_first_iteration(log, begin):
    meter = TrainMeter(sinks=log, config={}, max_steps=7)
    assert read_lines(log) == []
    begin(meter)
    assert [(each["_type"], each["max_steps"]) for each in read_lines(log)] == [("run_start", 7)]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize(("child_trains", "run_ends"), [(False, 1), (True, 2)])
def test_a_forked_child_ends_only_a_run_of_its_own(log, child_trains, run_ends):
    script = f"""
import os, sys, meters
with meters.TrainMeter(sinks={str(log)!r}, config={{}}) as meter:
    if not os.fork():
        for _ in meter.track(range({int(child_trains)})) if {child_trains} else ():
            pass
        sys.exit(0)
    os.wait()
"""
    python("-c", script)
    assert [each["_type"] for each in read_lines(log)].count("run_end") == run_ends


def finished(log):
    return read_lines(log)[-1]["finished"]


def test_epochs_that_end_with_reset_alone_finish_the_run(log):
    with TrainMeter(max_epoch=2, sinks=log, config={}) as meter:
        for epoch in range(2):
            list(meter.track(range(5), epoch))
            meter.reset()
    assert finished(log)


@pytest.mark.parametrize("trains_on", [False, True])
def test_loading_the_best_checkpoint_for_a_test_leaves_the_run_finished(log, clock, trains_on):
    with TrainMeter(max_epoch=3, sinks=log, config={}) as meter:
        best = meter.state_dict()
        train_until(meter, clock, None, epochs=3)
        meter.load_state_dict(best)
        if trains_on:
            train_until(meter, clock, 48)
    assert read_log(log).check().status == ("stopped" if trains_on else "finished")


def test_an_epoch_record_after_close_in_the_loop_leaves_the_verdict(log):
    meter = TrainMeter(max_steps=2000, sinks=log, config={})
    for step in meter.track(range(2000)):
        meter.update_stats(loss=1.0)
        if step == 48:
            meter.close(finished=True)
            break
    meter.log_epoch_stats()
    assert read_log(log).check(stale=0).status == "finished"


@pytest.mark.parametrize("logs_epoch", [False, True])
@pytest.mark.parametrize(("last_index", "expected"), [(19, True), (18, False)])
def test_a_resume_with_a_new_meter_counts_its_position(log, last_index, expected, logs_epoch):
    with TrainMeter(max_steps=100, sinks=log, config={}) as meter:
        for index in meter.track(range(10, 40), 2, start=10):
            meter.update_stats(loss=1.0)
            if index == last_index:
                break
        if logs_epoch:
            meter.log_epoch_stats()
    assert finished(log) is expected


@pytest.mark.parametrize(
    ("lengths", "expected"), [((100, 99), "finished"), ((50, 25), "finished"), ((100, 25), "stopped")]
)
def test_a_manual_loop_may_skip_its_last_batch_or_outgrow_its_length(log, clock, lengths, expected):
    with TrainMeter(100, max_epoch=2, sinks=log, config={}) as meter:
        for epoch, length in enumerate(lengths):
            for index in range(length):
                clock.sleep(1)
                meter.update_stats(loss=1.0)
                meter.log_iter_stats(epoch, index)
            meter.log_epoch_stats(epoch)
    assert status(log) == expected


def test_an_eta_that_was_rounded_up_does_not_stop_an_old_log(log, clock):
    with TrainMeter(max_steps=59, sinks=log, config={}) as meter:
        for _ in meter.track(range(59)):
            clock.sleep(0.06)
    assert status(log) == "finished"


def test_a_forked_child_that_enters_the_meter_records_its_own_crash(log):
    script = f"""
import os, meters
meter = meters.TrainMeter(sinks={str(log)!r}, config={{}})
if not os.fork():
    with meter:
        raise OSError("no data")
os.wait()
"""
    python("-c", script)
    assert read_lines(log)[-1]["error"] == "OSError: no data"


def test_whole_steps_that_were_resaved_as_floats_give_the_same_health(log, clock):
    with TrainMeter(max_steps=900, sinks=log, config={}) as meter:
        train_until(meter, clock, 480, length=900)
    records = [each | {"step": float(each["step"])} for each in read_lines(log)]
    monitor = Monitor()
    for record in records:
        monitor.add(record)
    log.write_text(lines(*records))
    for health in (read_log(log).check(), monitor.health(None)):
        assert str(health) == "stopped\n  stopped at step 480 of 900"


@quiet
@pytest.mark.parametrize("key", ["step", "loss", "dt", "timestamp", "max_steps", "ranks"])
def test_numbers_that_were_resaved_as_text_stop_no_rule(log, clock, key):
    with TrainMeter(max_steps=900, sinks=log, config={}) as meter:
        train_until(meter, clock, None, length=900)
    records = [each | {key: str(each[key])} if key in each else each for each in read_lines(log)]
    monitor = Monitor()
    assert [finding for record in records for finding in monitor.add(record)] == []
    log.write_text(lines(*records))
    assert read_log(log).summary()["status"] == "finished"


@pytest.mark.parametrize(("head", "expected"), [({}, "stopped"), ({"_v": 1}, "ended")])
def test_a_trackers_run_without_an_end_was_killed(head, expected):
    monitor = Monitor()
    for record in ({"_type": "run_start", "config": {}} | head, {"_type": "train_iter", "step": 1}):
        monitor.add(record)
    assert monitor.health(0.0, stale=0).status == expected
