"""Logs to numeric tables: our own lines, each read in a fresh process; events; a CSV; and plain text."""

import json
import resource
import subprocess
import sys
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from meters import TrainMeter, read_log
from meters._meter.timing import timer
from tests.benchmarks import other_writers
from tests.benchmarks.rounds import alternate, duration, met, show

EPOCHS, LINES_AN_EPOCH, ROUNDS = 200, 5000, 3
DISTINCT_LINES = 200_000


def write(path):
    """By a real meter, on a clock of about 0.3 s a step, so that nearly every third `eta` is a new string."""
    random, now = np.random.default_rng(0), [0.0]
    timer.clock = lambda: now[0]
    meter = TrainMeter(max_epoch=EPOCHS, log_period=1, sinks=path)
    for _ in range(EPOCHS):
        for loss, error, seconds in meter.track(random.random((LINES_AN_EPOCH, 3)).tolist()):
            now[0] += 0.25 + seconds / 10
            meter.update_stats(loss=loss, lr=error / 9, top1_err=error * 100, top5_err=error * 50, mb_size=64)
        meter.log_epoch_stats()


def write_distinct(path):
    """One long epoch of slow steps, so that every `iter` and every `eta` is a new string."""
    random, now = np.random.default_rng(0), [0.0]
    timer.clock = lambda: now[0]
    meter = TrainMeter(max_epoch=1, log_period=1, sinks=path)
    for loss, error in meter.track(random.random((DISTINCT_LINES, 2)).tolist()):
        now[0] += 2
        meter.update_stats(loss=loss, lr=error / 9, top1_err=error * 100, top5_err=error * 50, mb_size=64)


def with_meters(path):
    return read_log(path).to_pandas("train_iter")


def with_pandas(path):
    with open(path) as file:
        frame = pd.DataFrame([wire for wire in map(json.loads, file) if wire["_type"] == "train_iter"])
    for key, total in (("epoch", "max_epoch"), ("iter", "epoch_iters")):
        frame[[key, total]] = frame[key].str.split("/", expand=True).astype(int)
    frame[["ram_used", "ram_total"]] = (
        frame.pop("RAM").str.rstrip("G").str.split("/", expand=True).astype(float)
    )
    for key in ("gpu_mem", "gpu_reserved"):
        frame[key] = frame[key].str.rstrip("G").astype(float)
    frame["eta"] = pd.to_timedelta(frame["eta"])
    frame["timestamp"] = pd.to_datetime(frame["timestamp"], unit="s", utc=True)
    return frame


def with_polars(path):
    import polars as pl

    return pl.read_ndjson(path).filter(pl.col("_type") == "train_iter")


def measure(read, path):
    """Seconds, the peak memory over that after the imports, and sums to compare."""
    import polars  # noqa: F401 - so that no side is timed importing

    before, began = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, perf_counter()
    frame = read(path)
    seconds, peak = perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    sums = [len(frame), frame["loss"].sum()]
    if read is not with_polars:
        sums += [frame["iter"].sum(), frame["ram_used"].sum(), frame["eta"].dt.total_seconds().sum()]
    return seconds, peak * (1 if sys.platform == "darwin" else 1024), sums


def own_lines(work, write, target, rounds=ROUNDS):
    sides = {"meters": with_meters, "json.loads and pandas": with_pandas, "polars.read_ndjson": with_polars}
    results = {name: [] for name in sides}
    with TemporaryDirectory() as folder, get_context("forkserver").Pool(1, maxtasksperchild=1) as pool:
        path = Path(folder, "stats.jsonl")
        pool.apply(write, (path,))
        for _ in range(rounds):
            for name, read in sides.items():
                results[name].append(pool.apply(measure, (read, path)))
    for name, [(_, _, sums), *_] in results.items():
        np.testing.assert_allclose(sums, results["meters"][0][2][: len(sums)], err_msg=name)
    seconds = {name: [each[0] for each in rounds] for name, rounds in results.items()}
    show(work, seconds, {"json.loads and pandas": target, "polars.read_ndjson": None})
    peaks = {name: median(each[1] for each in rounds) for name, rounds in results.items()}
    print(f"  peak memory: {peaks['meters'] / 2**20:.0f} MiB")
    for name in list(sides)[1:]:
        ratio = peaks[name] / peaks["meters"]
        verdict = f"  target 3: {met(ratio >= 3)}" if "pandas" in name else ""
        print(f"    {name:<24}{peaks[name] / 2**20:6.0f} MiB{ratio:8.2f}x{verdict}")


def events(folder):
    # Imported here, so that the fresh processes stay small.
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(folder) as writer:
        for step, values in enumerate(np.random.default_rng(0).random((10_000, 5)).tolist()):
            for key, value in zip(("loss", "lr", "grad_norm", "acc", "dt"), values, strict=True):
                writer.add_scalar(f"train/{key}", value, step)

    def accumulated():
        every = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
        return pd.DataFrame(
            {tag[6:]: [each.value for each in every.Scalars(tag)] for tag in every.Tags()["scalars"]}
        )

    np.testing.assert_array_equal(with_meters(folder)["loss"], accumulated()["loss"])
    seconds = alternate({"meters": lambda: with_meters(folder), "EventAccumulator": accumulated}, ROUNDS)
    show("50,000 TensorBoard scalars", seconds, {"EventAccumulator": 1})


def main():
    own_lines("1,000,000 lines", write, 4)
    own_lines("200,000 lines whose iter and eta all differ", write_distinct, 4, rounds=7)
    with TemporaryDirectory() as folder:
        events(Path(folder, "events"))
        other_writers.main(Path(folder))
    commands = {"meters": ["-m", "meters", "--help"], "python -c pass": ["-c", "pass"]}
    seconds = alternate(
        {
            name: lambda command=command: subprocess.run(
                [sys.executable, *command], capture_output=True, check=True
            )
            for name, command in commands.items()
        }
    )
    show("meters --help", seconds, {"python -c pass": None})
    print(f"    target {duration(1 / 3)}: {met(median(seconds['meters']) < 1 / 3)}")
