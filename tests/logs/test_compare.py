import json

import numpy as np
import pytest

from meters import TrainMeter, ValMeter
from meters._cli import main
from meters._runtime import machine
from meters.logs import compare
from meters.logs._analysis.time_ratio import time_ratio
from tests.support import ROOT, python

TRIALS = 1000


def noisy(random, records, correlation):
    """Runs of mean 1 with 5% noise, whose neighbouring values have that correlation."""
    noise = random.normal(size=(TRIALS, records))
    for at in range(1, records):
        noise[:, at] = correlation * noise[:, at - 1] + np.sqrt(1 - correlation**2) * noise[:, at]
    return 1 + 0.05 * noise


def verdicts(records, correlation, change):
    random = np.random.default_rng(0)
    pairs = zip(
        noisy(random, records, correlation), change * noisy(random, records, correlation), strict=True
    )
    return [time_ratio(a, b)["verdict"] for a, b in pairs]


@pytest.mark.parametrize("correlation", [0, 0.5])
@pytest.mark.parametrize("records", [10, 20, 50, 100, 500])
def test_equal_runs_are_called_different_at_most_once_in_twenty(records, correlation):
    assert verdicts(records, correlation, 1).count("inconclusive") >= 0.95 * TRIALS


@pytest.mark.parametrize("correlation", [0, 0.5])
@pytest.mark.parametrize(("change", "verdict"), [(1.1, "slower"), (0.9, "faster")])
def test_a_tenth_is_found_in_100_records(correlation, change, verdict):
    assert verdicts(100, correlation, change).count(verdict) >= 0.95 * TRIALS


def test_faster_training_and_slower_validation_on_a_busier_machine(tmp_path, clock, monkeypatch, capsys):
    random = np.random.default_rng(0)
    for name, train, val, load, warm_up in (("a", 2, 1, 0.5, 0), ("b", 1, 1.5, 7.5, 600)):
        monkeypatch.setattr(machine, "environment", lambda device, load=load: {"cores": 8, "load": load})
        for kind, seconds in ((TrainMeter, train), (TrainMeter, train), (ValMeter, val)):  # With a restart.
            meter = kind(log_period=1, sinks=tmp_path / name)
            for index in meter.track(range(40)):
                clock.sleep(0 if index else warm_up)
                with meter.section("forward"):
                    clock.sleep(seconds * random.normal(1, 0.02))
                meter.update_stats(loss=load)
            meter.log_epoch_stats()

    assert main(["compare", str(tmp_path / "a"), str(tmp_path / "b"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result == compare(tmp_path / "a", tmp_path / "b")
    for phase, ratio, verdict in (("train", 0.5, "faster"), ("val", 1.5, "slower")):
        for speed in (result["speed"][phase], result["speed"][phase]["sections"]["forward"]):
            assert speed["interval"][0] < ratio < speed["interval"][1] < 1.05 * ratio
            assert speed["verdict"] == verdict
    assert result["env"] == {"load": [0.5, 7.5]}
    assert [best["value"] for [best] in result["best"]] == [0.5, 7.5]
    assert "faster" in compare(tmp_path / "a", tmp_path / "b")._repr_html_()


def test_other_tools_logs_are_timed_from_their_iterations_and_too_few_records_say_so(read):
    def log(seconds):
        records = [
            {"_type": "train_iter", "iter": f"{index}/20", "time_diff": seconds} for index in range(1, 21)
        ]
        records += [{"_type": "test_iter", "iter": "1/1", "time_diff": 1}] * 3
        return read(
            "\n".join(map(json.dumps, [*records, {"_type": "train_epoch", "epoch": "1", "dt": 0.0002}]))
        )

    speed = compare(log(80), log(40))["speed"]
    assert (speed["train"]["ratio"], speed["train"]["verdict"]) == (0.5, "faster")
    assert (speed["val"]["verdict"], speed["val"]["interval"]) == ("inconclusive", None)
    assert "too few records: 2 and 2" in str(compare(log(1), log(1)))
    assert compare(log(0.1), log(0.1))["speed"]["train"]["verdict"] == "inconclusive"


def test_the_warm_up_after_a_clean_resume_is_left_out(read):
    def log(resumed_at):
        records = [
            {"_type": "train_iter", "step": n, "elapsed": n, "timestamp": n + 60 * (n >= resumed_at)}
            | {"dt": 99 if n == resumed_at else 1}
            for n in range(40)
        ]
        return read("\n".join(map(json.dumps, records)))

    assert compare(log(0), log(20))["speed"]["train"]["ratio"] == 1


def test_the_example_runs():
    output = python(ROOT / "docs/examples/compare_runs.py").stdout
    assert [line.split()[0] for line in output.splitlines() if " to " in line].count("forward") == 2


def test_the_warm_up_after_a_run_start_is_left_out(read):
    def log(resumed_at):
        records = [{"_type": "train_iter", "step": n, "dt": 99 if n == resumed_at else 1} for n in range(40)]
        records.insert(resumed_at, {"_type": "run_start", "_v": 1, "step": resumed_at, "max_steps": 40})
        return read("\n".join(map(json.dumps, records)))

    assert compare(log(0), log(20))["speed"]["train"]["ratio"] == 1
