"""Judging by batches gives exactly what judging record by record gives."""

from collections import Counter

import numpy as np
import pytest

from meters import read_log, read_runs
from meters._health import batch
from meters._health.losses.rules import LossRules
from meters._health.monitor import Monitor
from meters._health.resources.rules import ResourceRules
from meters.logs._follow import LogFollower
from meters.logs._table import pages
from tests.health.hostile import STYLES, hostile
from tests.health.simulation import FAULTS, simulate
from tests.support import lines


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    """So that a short log crosses the borders that a long one does."""
    monkeypatch.setattr(pages, "PAGE_SIZE", 500)
    monkeypatch.setattr(batch, "_MAX_REACH", 300)


def assert_routes_agree(path, records, seed):
    """`watch` looks at arbitrary moments, and `check` at the end. Returns the kinds of findings seen."""
    random, seen = np.random.default_rng(seed), set()
    path.write_text(lines(*records))
    log = read_log(path)
    records, whole = list(log._dicts(None)), log.check(stale=0)
    cuts = sorted({*random.integers(1, len(records), random.integers(12)).tolist(), len(records)})
    text = path.read_text().splitlines(keepends=True)
    path.write_text("")
    follower, monitor = LogFollower(str(path)), Monitor()
    for start, stop in zip([0, *cuts], cuts, strict=False):
        with open(path, "a") as file:
            file.writelines(text[start:stop])
        view = follower.poll(0)
        for record in records[start:stop]:
            monitor.add(record)
        if monitor.restarts.is_revised():
            monitor = Monitor(monitor.restarts.hindsight())
            for record in records[:stop]:
                monitor.add(record)
        assert (view.status, view.findings) == monitor.health(None, 0), stop
        assert view.step_time == monitor.resources.step_time
        assert follower._monitor.outcome.progress.default_stale() == monitor.outcome.progress.default_stale()
        seen |= {finding.kind for finding in view.findings}
    assert whole == monitor.health(None, 0)
    return seen


@pytest.mark.parametrize("fault", [None, *FAULTS])
def test_simulated_runs(tmp_path, fault):
    seen = [assert_routes_agree(tmp_path / "log", simulate(seed, fault)[0], seed) for seed in range(14)]
    assert fault is None or FAULTS[fault] in set.union(*seen)


@pytest.mark.parametrize("seed", range(len(STYLES)))
def test_a_hostile_log_of_each_style(tmp_path, seed):
    assert_routes_agree(tmp_path / "log", hostile(seed), seed)


@pytest.mark.slow
def test_many_hostile_logs(tmp_path):
    seen = [assert_routes_agree(tmp_path / "log", hostile(seed), seed) for seed in range(len(STYLES), 84)]
    assert set.union(*seen) == {
        *("diverged", "spike", "overfit", "slowdown", "data_bound", "memory_growth"),
        *("straggler", "stall", "stopped"),
    }


@pytest.fixture
def calls(monkeypatch):
    """Counts the train records that are judged one by one."""
    counts = Counter()
    for rules, name in ((LossRules, "add_train"), (ResourceRules, "_add_speed_and_memory")):

        def counting(*arguments, name=name, method=getattr(rules, name)):  # noqa: B008
            counts[name] += 1
            return method(*arguments)

        monkeypatch.setattr(rules, name, counting)
    return counts


@pytest.mark.parametrize(
    ("factor", "status"), [(1, "ended"), (np.nan, "diverged"), (5, "diverged"), (1e6, "diverged")]
)
def test_few_records_of_a_noisy_run_are_judged_one_by_one_whatever_its_second_half(
    tmp_path, calls, factor, status
):
    losses = np.random.default_rng(0).lognormal(0, 0.3, 6000) * np.repeat([1, factor], 3000)
    losses[1000] = 50
    records = [
        {"_type": "train_iter", "step": step, "loss": loss if loss == loss else None}
        for step, loss in enumerate(losses.tolist(), 1)
    ]
    (tmp_path / "log").write_text(lines(*records))
    health = read_log(tmp_path / "log").check(stale=0)
    assert (health.status, health.findings[0].kind, health.findings[0].step) == (status, "spike", 1001)
    assert 0 < calls["add_train"] < 200


def test_a_log_is_judged_once_for_a_table_and_a_report(tmp_path, calls):
    (tmp_path / "log").write_text(lines(*simulate(1)[0][:10]))
    runs = read_runs(tmp_path / "log")
    runs.table()
    assert calls == {"add_train": 10}
    runs._report()
    runs["log"].summary()
    assert calls == {"add_train": 10, "_add_speed_and_memory": 10}
