"""Samples and tokens as the x axis. The right totals are those that each test's own loop counts."""

import json
import random
import warnings

import numpy as np
import pytest
import torch.distributed as dist

from meters import TrainMeter, ValMeter, read_log, read_runs
from meters._cli import main
from meters.logs._analysis import x_axis
from meters.logs._analysis.x_axis import XAxis
from meters.sinks import TensorBoard
from tests.support import lines, quiet, read_lines


def totals(path, unit="samples"):
    """Those of the iteration, epoch and val records that no resume superseded."""
    contents = read_log(path)._contents
    axis = XAxis(contents)
    assert axis.has(unit), axis.why_not(unit)
    return [axis.of(each, unit)[~contents.restarts.superseded[each.order]].tolist() for each in axis.tables]


def refusal(path, unit="samples"):
    with pytest.raises(ValueError, match=f"not every log has '{unit}'") as caught:
        read_log(path).plot(x=unit)
    return str(caught.value)


def train_epochs(path, clock, sizes, epochs=range(3), *, dt=0.1, ends="log_epoch_stats", **settings):
    with TrainMeter(**{"log_period": 2, "sinks": path} | settings) as train:
        for epoch in epochs:
            for size in train.track(sizes, epoch):
                clock.sleep(dt)
                train.update_stats(loss=1.0, mb_size=size, counts={"tokens": 10 * size})
            if ends:
                getattr(train, ends)()


@pytest.mark.parametrize("dt", [0.1, 0])
def test_an_epochs_tail_counts_though_no_iteration_record_covers_it(tmp_path, clock, dt):
    train_epochs(path := tmp_path / "log", clock, [4, 4, 4, 4, 3], dt=dt)
    assert totals(path) == [[8, 16, 27, 35, 46, 54], [19, 38, 57], []]
    assert totals(path, "tokens")[0] == [80, 160, 270, 350, 460, 540]


@quiet
@pytest.mark.parametrize("seed", range(60))
def test_totals_are_the_loops_own_whatever_the_batches_and_the_resumes(tmp_path, clock, seed):
    chance, path = random.Random(seed), tmp_path / "log"
    length, period, accum = chance.randint(6, 25), chance.randint(1, 5), chance.choice([1, 1, 2])
    sizes = [[chance.randint(1, 9) for _ in range(length * accum)] for _ in range(3)]
    seen = np.cumsum(np.reshape(sizes, (-1, accum)).sum(1)).tolist()  # By step, from 1.
    saved_at = chance.randint(period + 1, 3 * length - 1)
    killed_at, saved = saved_at + chance.randint(0, 12), None
    settings = {"log_period": period, "sinks": path, "config": chance.choice([None, {"seed": seed}])}

    def attempt():
        nonlocal saved
        train = TrainMeter(**settings)
        val, is_resumed = ValMeter(train=train), saved is not None
        first_epoch, start = 0, 0
        if is_resumed:
            train.load_state_dict(saved[0])
            first_epoch, start = saved[1:]
        for epoch in range(first_epoch, 3):
            batches = train.track(sizes[epoch][start:], epoch, start=start, accum_steps=accum)
            for done, size in enumerate(batches, start + 1):
                clock.sleep(0.1)
                train.update_stats(loss=1.0, mb_size=size)
                step = epoch * length + done / accum
                if step == saved_at and not is_resumed:
                    saved = train.state_dict(), epoch, done
                if step == killed_at and not is_resumed:
                    return False
            start = 0
            val.update_stats(loss=1.0, mb_size=1000)
            for meter in (val, train) if seed % 2 else (train, val):
                meter.log_epoch_stats(epoch)
        return True

    assert attempt() or attempt()
    logged = [epoch * length + done for epoch in range(3) for done in range(period, length + 1, period)]
    iterations, epochs, passes = totals(path)
    assert iterations == [seen[step - 1] for step in logged]
    assert epochs == passes == seen[length - 1 :: length]


def test_a_val_pass_between_log_points_lies_at_its_step(tmp_path, clock):
    with TrainMeter(log_period=10, sinks=(path := tmp_path / "log")) as train:
        val = ValMeter(train=train)
        for step in train.track(range(1, 36)):
            clock.sleep(0.1)
            train.update_stats(loss=1.0, mb_size=4)
            if step in (3, 15, 20, 34):
                val.update_stats(loss=1.0, mb_size=1000)
                val.log_epoch_stats()
    # Nothing says what the steps after the last log point held.
    assert totals(path)[2] == pytest.approx([12, 60, 80, np.nan], nan_ok=True)


@pytest.mark.parametrize("val_first", [False, True])
def test_a_val_meter_with_its_own_steps_lies_at_the_epochs_end(tmp_path, clock, val_first):
    path = tmp_path / "log"
    with TrainMeter(log_period=2, sinks=path) as train, ValMeter(sinks=path) as val:
        for epoch in range(3):
            for size in train.track([4, 4, 4, 4, 3], epoch):
                clock.sleep(0.1)
                train.update_stats(loss=1.0, mb_size=size)
            for _ in val.track(range(2), epoch):
                val.update_stats(loss=1.0, mb_size=1000)
            for meter in (val, train) if val_first else (train, val):
                meter.log_epoch_stats(epoch)
    assert totals(path)[2] == [19, 38, 57]


def test_our_own_event_files_give_the_total_too(tmp_path, clock):
    train_epochs(TensorBoard(tmp_path / "events"), clock, [4, 4, 4, 4, 3])
    assert totals(tmp_path / "events")[:2] == [[8, 16, 27, 35, 46, 54], [19, 38, 57]]


def test_a_new_meter_at_an_epochs_start_carries_on(tmp_path, clock):
    for epochs in ([0, 1], [2]):
        train_epochs(path := tmp_path / "log", clock, [4, 4, 3], epochs)
    assert totals(path)[:2] == [[8, 19, 30], [11, 22, 33]]


def test_each_run_of_a_file_counts_from_zero(tmp_path, clock):
    for size in (4, 5):
        train_epochs(path := tmp_path / "log", clock, [size] * 3, range(2), config={"size": size})
    assert totals(path)[:2] == [[8, 20, 10, 25], [12, 24, 15, 30]]


def test_without_epoch_records_a_span_takes_the_tail_along_unless_it_was_reset(tmp_path, clock):
    train_epochs(tmp_path / "kept", clock, [4, 4, 4, 4, 3], ends=None)
    assert totals(tmp_path / "kept")[0] == [8, 16, 27, 35, 46, 54]
    train_epochs(tmp_path / "reset", clock, [4, 4, 4, 4, 3], ends="reset")
    assert "lacks the records of some steps" in refusal(tmp_path / "reset")


@pytest.mark.parametrize("lost", [slice(0, 3), slice(0, 4), slice(0, 5), slice(2, 3), slice(3, 6)], ids=str)
def test_a_log_that_lacks_its_start_or_an_epoch_has_no_total(tmp_path, clock, lost):
    train_epochs(path := tmp_path / "log", clock, [4, 4, 4, 4, 3], range(5))
    records = read_lines(path)
    del records[lost]
    path.write_text(lines(*records))
    assert "lacks the records of some steps" in refusal(path)


def test_a_lost_line_leaves_a_gap_until_the_next_epoch_record(tmp_path, clock):
    train_epochs(path := tmp_path / "log", clock, [4] * 6)
    path.write_text(lines(*(each for each in read_lines(path) if each["step"] != 8)))
    assert totals(path)[0] == pytest.approx([8, 16, 24, np.nan, np.nan, 56, 64, 72], nan_ok=True)


def test_a_new_meter_in_a_new_file_does_not_pass_for_the_runs_start(tmp_path, clock):
    train_epochs(path := tmp_path / "log", clock, [4] * 4, [3, 4])
    assert "begins mid-run" in refusal(path)


@pytest.mark.parametrize("max_epoch", [None, 3])
@pytest.mark.parametrize(("log_period", "iterations"), [(2, [8, 16, 27, 35, 46, 54]), (10, [])])
def test_a_loop_that_counts_epochs_from_1_has_the_total(tmp_path, clock, max_epoch, log_period, iterations):
    settings = {"max_epoch": max_epoch, "log_period": log_period}
    train_epochs(path := tmp_path / "log", clock, [4, 4, 4, 4, 3], [1, 2, 3], **settings)
    assert totals(path)[:2] == [iterations, [19, 38, 57]]
    assert totals(path, "tokens")[1] == [190, 380, 570]


def test_a_new_meter_that_runs_from_the_second_epoch_to_the_total_has_no_total(tmp_path, clock):
    train_epochs(path := tmp_path / "log", clock, [4] * 4, [1, 2], max_epoch=3)
    assert "begins mid-run" in refusal(path)


def test_tokens_that_were_fed_as_a_value_are_a_median_and_no_count(tmp_path):
    with TrainMeter(log_period=2, sinks=(path := tmp_path / "log")) as train:
        for step in train.track(range(1, 21)):
            train.update_stats(loss=1.0, extra={"tokens": 100 * step})
    assert "it has no count of tokens" in refusal(path, "tokens")


def train_on_ranks(path, sizes, settings):
    group = dist.group.WORLD if settings.get("reduces", True) else None
    options = {key: x for key, x in settings.items() if key != "reduces"}
    with (
        warnings.catch_warnings(),
        TrainMeter(log_period=2, sinks=path, process_group=group, **options) as train,
    ):
        warnings.filterwarnings("ignore", "this meter has no process_group")
        for epoch in range(2):
            for size in train.track(sizes[dist.get_rank()], epoch):
                train.update_stats(loss=1.0, mb_size=size)
            train.log_epoch_stats()


EVEN, UNEVEN = [[4, 4, 4, 4, 3], [4, 4, 4, 4, 2]], [[4, 4, 4, 4, 3], [1, 2, 1, 4, 2]]


@pytest.mark.parametrize(
    ("sizes", "settings"),
    [
        (EVEN, {}),
        ([[4, 4, 4, 3], [4, 4, 4, 2]], {}),
        (UNEVEN, {"sync_iters": True}),
        (UNEVEN, {"sync_iters": True, "write_rank": None}),
        (UNEVEN, {"write_rank": None}),
        (UNEVEN, {"write_rank": None, "reduces": False}),
    ],
)
def test_the_total_is_that_of_all_ranks(pools, tmp_path, sizes, settings):
    pools[2].run(train_on_ranks, path := tmp_path / "log", sizes, settings)
    seen = np.tile(np.sum(sizes, 0), 2).cumsum()
    steps = [
        [each["step"] for each in read_lines(path) if each["_type"] == f"train_{kind}"]
        for kind in ("iter", "epoch")
    ]
    assert totals(path)[:2] == [[seen[step - 1] for step in each] for each in steps]


@pytest.mark.parametrize(("sizes", "settings"), [(UNEVEN, {}), (EVEN, {"reduces": False})])
def test_one_ranks_count_does_not_pass_for_the_jobs(pools, tmp_path, sizes, settings):
    pools[2].run(train_on_ranks, path := tmp_path / "log", sizes, settings)
    assert "sync_iters=True" in refusal(path)


@pytest.mark.parametrize("key", ["num_input_tokens_seen", "num_tokens"])
def test_transformers_totals_are_taken_as_they_are(tmp_path, key):
    history = [
        {"epoch": step / 100, "step": step, "loss": 1.0, "learning_rate": 0.1, key: total}
        for step, total in ((10, 900), (20, 2100), (30, 3000))
    ]
    history.insert(2, {"epoch": 0.2, "step": 20, "eval_loss": 1.0, "eval_runtime": 1.0})
    (path := tmp_path / "trainer_state.json").write_text(
        json.dumps({"global_step": 30, "log_history": history}, indent=2)
    )
    assert totals(path, "tokens") == [[900, 2100, 3000], [], [2100]]


def test_megatrons_consumed_samples_hold_in_a_log_that_begins_mid_run(tmp_path):
    line = " iteration {}/ 1000 | consumed samples: {} | learning rate: 1.0E-04 | lm loss: 9.1E+00 |\n"
    (path := tmp_path / "log").write_text("".join(line.format(step, 32 * step) for step in (510, 520, 530)))
    assert totals(path)[0] == [16320, 16640, 16960]


@pytest.mark.parametrize(
    "counts", [[2048] * 4, [2000, 2010, 2020, 2030], [100, 200, 100, 200], [0] * 4], ids=str
)
def test_another_writers_count_for_each_batch_is_no_total(tmp_path, counts):
    rows = [{"step": step, "loss": 1.0, "tokens": count} for step, count in enumerate(counts, 1)]
    (path := tmp_path / "log").write_text(lines(*rows))
    assert "its tokens is no running total" in refusal(path, "tokens")


def test_runs_with_different_batch_sizes_share_the_axis(tmp_path, clock):
    for size in (4, 8):
        train_epochs(tmp_path / f"runs/{size}.jsonl", clock, [size] * (32 // size), config={"size": size})
    for group in (None, "size"):
        [axes] = read_runs(tmp_path / "runs").plot("loss", x="samples", group=group).axes
        assert {line.get_xdata()[-1] for line in axes.lines} == {96}
        assert axes.get_xlabel() == "samples"
    assert main(["plot", str(tmp_path / "runs"), "-x", "tokens", "-o", str(tmp_path / "out.svg")]) == 0
    assert "tokens" in (tmp_path / "out.svg").read_text()


def test_nothing_is_summed_until_it_is_asked_for(tmp_path, clock, monkeypatch):
    train_epochs(path := tmp_path / "log", clock, [4] * 4)
    monkeypatch.setattr(x_axis, "RunningTotal", None)
    assert read_log(path).plot().axes[0].get_xlabel() == "epoch"
