"""Resumes, and several runs in one file."""

from collections import Counter

import numpy as np
import pytest

from meters import TrainMeter, ValMeter, read_log, read_runs
from meters._health.monitor import Monitor
from meters.logs._files import byte_reader
from meters.logs._follow import LogFollower
from meters.logs._table import pages
from tests.logs.samples import VAL, drawn, train, train_steps, val_pass
from tests.support import lines, read_lines, write_run


def test_a_step_written_twice_is_a_resume_and_ranks_in_turns_are_none(read):
    assert read(lines(*train_steps(10, 20, 20, 30))).summary()["restarts"] == 1
    turns = "".join(
        f"[rank{rank}]:{lines(record)}"
        for step in range(0, 200, 20)
        for rank in (0, 1)
        for record in train_steps(step, step + 10)
    )
    assert read(turns).summary()["restarts"] == 0


def test_a_best_that_a_resume_discarded_is_superseded(read):
    log = read(
        lines(
            *train_steps(10, 20),
            val_pass(20, 3.0),
            *train_steps(30, 40),
            val_pass(40, 1.0),
            *train_steps(30, 40),
            val_pass(40, 2.0),
        )
    )
    assert log.to_polars()["superseded"].to_list() == [False] * 3 + [True] * 3 + [False] * 3
    assert log.summary()["best"][0]["value"] == 2
    assert drawn(log)["best epoch, by loss"].get_xydata().tolist() == [[40, 2]]


def test_a_later_resume_from_further_back_supersedes_both_attempts(read):
    log = read(lines(*train_steps(10, 20, 30, 40, 50, 40, 50, 60, 30, 40)))
    assert log.to_polars()["superseded"].to_list() == [False] * 2 + [True] * 6 + [False] * 2


def test_a_resume_with_a_new_meter_supersedes_by_epoch(tmp_path):
    write_run(tmp_path / "log", [0, 1])
    assert not read_log(write_run(tmp_path / "log", [2])).to_polars()["superseded"].any()


@pytest.mark.parametrize("config", [None, {}])
@pytest.mark.parametrize("val_first", [False, True])
@pytest.mark.parametrize("killed_at", [10, 13, 15])
@pytest.mark.parametrize("saved_at", [9, 10])
def test_a_resume_from_just_before_an_epochs_end_supersedes_its_records(
    tmp_path, saved_at, killed_at, val_first, config
):
    def attempt(state, val_loss, last_step):
        meter = TrainMeter(log_period=2, sinks=tmp_path / "log", config=config)
        val, done = ValMeter(train=meter), 0
        if state:
            meter.load_state_dict(state)
            done = saved_at
        for epoch in range(1 if done else 0, 3):
            start = max(done - 5 * epoch, 0)
            for index in meter.track(range(start, 5), epoch, start=start):
                meter.update_stats(loss=1.0)
                step = 5 * epoch + index + 1
                state = meter.state_dict() if step == saved_at else state
                if step > last_step:
                    return state
            val.update_stats(loss=val_loss)
            for each in (val, meter) if val_first else (meter, val):
                each.log_epoch_stats(epoch)
        return state

    attempt(attempt(None, 1.0, killed_at), 2.0, 15)
    rows = read_log(tmp_path / "log").to_pandas().query("not superseded").groupby("_type")
    assert rows.get_group("train_iter")["step"].tolist() == [2, 4, 7, 9, 12, 14]
    assert rows.get_group("train_epoch")[["step", "attempt"]].to_numpy().tolist() == [
        [5, 1],
        [10, 2],
        [15, 2],
    ]
    assert rows.get_group("val_epoch")["loss"].tolist() == [1, 2, 2]


def test_an_epoch_record_that_is_written_again_spares_the_earlier_ones_of_a_run_by_steps(read):
    def iteration(step):
        return {"_type": "train_iter", "epoch": "1", "iter": str(step), "step": step, "loss": 1.0}

    def epoch(step):
        return {"_type": "train_epoch", "epoch": "1", "step": step, "loss": 1.0}

    first = [iteration(10), epoch(10), iteration(20), epoch(20), iteration(30), epoch(30), iteration(40)]
    log = read(lines(*first, epoch(20), iteration(30)))
    assert log.to_polars()["superseded"].to_list() == [False] * 3 + [True] * 4 + [False] * 2
    assert log.summary()["restarts"] == 1


def test_a_start_from_the_beginning_is_a_new_run(read):
    log = read(lines(*train_steps(10, 20, 30), val_pass(30, 1.0), *train_steps(10, 20), val_pass(20, 5.0)))
    summary = log.summary()
    assert not log.to_polars()["superseded"].any()
    assert (summary["runs"], summary["progress"]["step"], summary["best"][0]["value"]) == (2, 20, 5)
    assert "2 from the start" in str(summary)
    assert [drawn(log)[f"run#{n}: train"].get_xdata().tolist() for n in (1, 2)] == [[10, 20, 30], [10, 20]]


def test_a_users_own_superseded_stands(read):
    assert read(lines(*train_steps(1, superseded=7))).to_polars()["superseded"].to_list() == [7]


def test_many_restarts_and_val_names_take_a_few_lines(read):
    resumes = [record for step in range(100, 1100) for record in train_steps(step, step + 1, step + 2)]
    log = read(
        lines(
            *train_steps(1, 2),
            *resumes,
            *(val_pass(1100, 1.0) | {"name": str(index)} for index in range(10_000)),
        )
    )
    assert (log.summary()["restarts"], len(log.summary()["best"])) == (999, 10_000)
    assert len(log.plot().axes[0].lines) < 40


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        (
            [VAL, train(1, 9), train(1), VAL, train(2, 5), train(2, 5), train(2, 3), VAL],
            [1, 1, 1, 1, 1, 1, 2, 2],
        ),
        ([train(5), train(5), train(5, 1), train(3)], [1, 1, 2, 3]),
        ([{"_type": "train_iter", "step": step} for step in (10, 20, 10)], [1, 1, 2]),
        ([train(1, i, rank=rank) for rank, i in ((0, 1), (0, 2), (1, 1), (1, 2), (0, 1))], [1, 1, 1, 1, 2]),
        ([train(1, step=5), train(1, 6, step=6)], [1, 1]),
    ],
)
def test_attempt_rises_when_training_goes_back(read, records, expected):
    assert read(lines(*records)).to_polars()["attempt"].to_list() == expected


def train_epochs(path, epochs, *, spike_at=None, **settings):
    with TrainMeter(max_epoch=6, sinks=path, **settings) as meter:
        for epoch in epochs:
            for index in meter.track(range(200), epoch):
                meter.update_stats(loss=100.0 if (epoch, index) == spike_at else 1.0)
            meter.log_epoch_stats()


def findings_by_every_route(path):
    """The kinds and epochs, which `check`, `watch` and the `Monitor` of `Alerts` must agree on."""
    monitor = Monitor()
    for record in read_lines(path):
        monitor.add(record)
    findings = read_log(path).check(stale=0).findings
    assert findings == LogFollower(str(path)).poll(0).findings == monitor.health(None, 0).findings
    return [(each.kind, each.epoch) for each in findings]


@pytest.mark.parametrize("config", [None, {}])
@pytest.mark.parametrize(
    ("spike_at", "resumed_at", "expected"),
    [
        ((1, 50), 3, [("spike", 2)]),
        ((2, 195), 3, [("spike", 3)]),  # The resume comes before the loss is known to be back.
        ((1, 50), 2, [("spike", 2)]),
        ((2, 50), 2, []),
    ],
)
def test_a_finding_goes_only_with_its_rows_though_a_new_meter_counts_steps_again(
    tmp_path, clock, config, spike_at, resumed_at, expected
):
    train_epochs(path := tmp_path / "log", range(3), spike_at=spike_at, config=config)
    train_epochs(path, range(resumed_at, 6), config=config)
    assert findings_by_every_route(path) == expected
    rows = read_log(path).to_pandas("train_iter")
    assert rows["superseded"][rows["loss_max"] == 100].tolist() == [not expected]
    assert (read_log(path).summary()["runs"], rows["attempt"].max()) == (1, 2)


def test_findings_stay_in_order_where_steps_start_again(tmp_path, clock):
    train_epochs(path := tmp_path / "log", range(3), spike_at=(2, 50))
    train_epochs(path, range(3, 6), spike_at=(3, 100))
    assert findings_by_every_route(path) == [("spike", 3), ("spike", 4)]


@pytest.mark.parametrize(("config", "saved_at"), [(None, 1005), ({}, 1005), ({}, 1003), ({}, 4)])
def test_a_resume_from_anywhere_in_the_first_epoch_is_no_new_run(tmp_path, config, saved_at):
    first = TrainMeter(max_epoch=2, sinks=tmp_path / "log", config=config)
    for epoch in range(2):
        for index in first.track(range(1005), epoch):
            first.update_stats(loss=1.0)
            if (step := epoch * 1005 + index + 1) == saved_at:
                state = first.state_dict()
            if step == 1500:
                break
        else:
            first.log_epoch_stats()
    with TrainMeter(max_epoch=2, sinks=tmp_path / "log", config=config) as second:
        second.load_state_dict(state)
        for epoch, start in ((0, saved_at), (1, 0)):
            for _ in second.track(range(start, 1005), epoch, start=start):
                second.update_stats(loss=1.0)
            second.log_epoch_stats()
    summary = read_log(tmp_path / "log").summary()
    assert (summary["runs"], summary["restarts"], summary["status"]) == (1, 1, "finished")


@pytest.mark.parametrize("logs_epoch", [True, False])
@pytest.mark.parametrize("lengths", [(12, 12, 12), (5, 5, 5), (5, 12, 25), (25, 5, 12)])
def test_each_run_start_at_step_0_begins_a_run_however_short(tmp_path, lengths, logs_epoch):
    for seed, length in enumerate(lengths):
        with TrainMeter(
            max_epoch=1, log_period=10 if logs_epoch else 5, sinks=tmp_path / "log", config={"seed": seed}
        ) as meter:
            for _ in meter.track(range(length)):
                meter.update_stats(loss=1.0)
            if logs_epoch:
                meter.log_epoch_stats()
    assert read_runs(tmp_path / "log").table()["config/seed"].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "between",
    [
        [{"_type": "run_start", "_v": 1, "step": 0}, val_pass(0, 1.0)],  # A val meter's own.
        [{"_type": "run_start", "_v": 1, "max_steps": 90}],  # Another tool's total has changed.
        [{"_type": "run_start", "_v": 1, "step": 20, "max_steps": 90}],  # A resume that lost nothing.
    ],
)
def test_other_run_starts_are_no_restart(read, between):
    summary = read(lines(*train_steps(10, 20), *between, *train_steps(30, 40))).summary()
    assert (summary["runs"], summary["restarts"]) == (1, 0)


def test_a_later_file_that_goes_back_drops_the_findings_from_there_on(tmp_path):
    def write(name, steps):
        records = [
            train_steps(step)[0] | {"loss": 50.0 if step in (30, 70) and name == "a" else 1.0}
            for step in steps
        ]
        (tmp_path / name).write_text(lines(*records))
        return tmp_path / name

    log = read_log([write("a", range(1, 100)), write("b", range(50, 120))])
    assert [(each.kind, each.step) for each in log.check().findings] == [("spike", 30)]


def restarted_log(seed):
    """Records whose loss tells them apart, with spikes, resumes, new meters and new runs."""
    random, records = np.random.default_rng(seed), []
    period, per_epoch = int(random.choice([1, 10])), int(random.choice([1, 8, 30, 1000]))
    has_epochs, has_starts, writers = (
        random.random() < 0.7,
        random.random() < 0.5,
        random.choice([1, 1, 1, 2]),
    )
    index = 0
    for _ in range(random.integers(1, 7)):
        index = int(random.choice([0, index, max(index - 1, 0), random.integers(index + 1)]))
        offset = index * period * (has_epochs and random.random() < 0.3)  # A new meter counts from 0.
        if has_starts:
            records.append(
                {"_type": "run_start", "_v": 1, "step": index * period - offset, "max_steps": None}
            )
        for _ in range(random.choice([1, 2, 20, 90])):
            epoch, iteration = divmod(index, per_epoch)
            index += 1
            place = {"_v": 1, "step": index * period - offset} | (
                {"epoch": str(epoch + 1)} if has_epochs else {}
            )
            record = {"_type": "train_iter", "loss": 1 + len(records) / 1e6 + 50 * (random.random() < 0.03)}
            records += [
                record | place | ({"iter": str((iteration + 1) * period)} if has_epochs else {})
            ] * writers
            if has_epochs and iteration + 1 == per_epoch:
                records += [{"_type": "train_epoch", "loss": 1.0} | place, {"_type": "val_epoch"} | place]
    return records


def test_tables_check_and_watch_agree_on_restarts(tmp_path, monkeypatch):
    path, seen = tmp_path / "log", Counter()
    for seed in range(150):
        records, random = restarted_log(seed), np.random.default_rng(seed)
        path.write_text("")
        follower, start = LogFollower(str(path)), 0
        while start < len(records):
            piece = records[start : (start := start + int(random.choice([1, 1, 2, 7, 60])))]
            with open(path, "a") as file:
                file.write(lines(*piece))
            view = follower.poll(0)

        log = read_log(path)
        rows, health = log.to_pandas(), log.check(stale=0)
        assert (view.status, view.findings) == health, seed
        iterations = rows[rows["_type"] == "train_iter"]
        assert view.losses == iterations["loss"][iterations["attempt"] == rows["attempt"].max()].tolist(), (
            seed
        )
        first_line = log._contents.restarts.run_starts[-1] + 1
        current = iterations[(iterations["line"] >= first_line) & ~iterations["superseded"]]
        spikes = [each.step for each in health.findings if each.kind == "spike"]
        assert set(spikes) <= set(current["step"][current["loss"] > 50]), seed

        # A loaded log of many pages is split at other places again.
        with monkeypatch.context() as patch:
            patch.setattr(byte_reader, "CHUNK", 300)
            patch.setattr(pages, "PAGE_SIZE", 1)
            assert (
                read_log(path).to_pandas()[["attempt", "superseded"]].equals(rows[["attempt", "superseded"]])
            ), seed
        seen.update(spikes=len(spikes), runs=first_line > 1, resumes=bool(rows["superseded"].any()))
    assert min(seen.values()) > 20
