"""Judging logs: the summary of a long run, findings included, and the table of many runs."""

import json
import tracemalloc
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import orjson
import pandas as pd

from meters import TrainMeter, ValMeter, read_log, read_runs
from meters.logs._analysis.contents import Contents
from meters.logs._log import Log
from meters.schemas._fields import write_eta
from tests.benchmarks.rounds import alternate, met, show

RECORDS, RUNS, ROUNDS = 300_000, 100, 3
PERIOD = 10  # Steps between records.
MAX_GROWTH = 11  # At ten times the size, with a tenth to spare for noise.


def templates():
    """A record of each type by real meters, which give the keys. They would take minutes for all records."""
    records = []
    with TrainMeter(max_epoch=1, log_period=1, sinks=records.append, config={}) as train:
        val = ValMeter(train=train)
        for _ in train.track(range(1)):
            train.update_stats(loss=1.0, lr=0.1, grad_norm=1.0, mb_size=64)
        train.log_epoch_stats()
        val.update_stats(loss=1.0, top1_err=1.0)
        val.log_epoch_stats()
    return {record.type: record.to_dict() for record in records}


def write(path, epochs, per_epoch, seed, like):
    """A noisy loss with a spike in 2,000 records, a `GradScaler`'s overflows, a few NaNs and val passes.

    A run of over 10 epochs is also killed halfway, and resumes from the epoch before.
    """
    random, size = np.random.default_rng(seed), epochs * per_epoch
    loss = (0.5 + 6 / np.sqrt(1 + 100 * np.arange(size) / size)) * random.lognormal(0, 0.1, size)
    peak = loss * (1 + random.lognormal(-1, 0.4, size)) * np.where(random.random(size) < 1 / 2000, 20, 1)
    dt = 0.3 * random.lognormal(0, 0.1, size)
    wait, elapsed = dt * random.uniform(0, 0.2, size), np.cumsum(dt * PERIOD)
    columns = {"loss": loss, "loss_max": peak, "grad_norm": random.lognormal(0, 0.3, size)}
    columns |= {"lr": 0.1 * np.cos(np.arange(size) / size), "dt": dt, "time_diff": dt, "dt_data": wait}
    columns |= {
        "dt_net": dt - wait,
        "samples_per_sec": 64 / dt,
        "elapsed": elapsed,
        "timestamp": 1.7e9 + elapsed,
    }
    columns |= {"ram_process": random.normal(4, 0.01, size)}
    rows, chances = np.array(list(columns.values())).T, random.random(size)

    def epoch_records(epoch):
        for index in range(epoch * per_epoch, (epoch + 1) * per_epoch):
            step, chance = (index + 1) * PERIOD, chances[index]
            values = dict(zip(columns, rows[index].tolist(), strict=True))
            place = {"epoch": f"{epoch + 1}/{epochs}", "step": step, "timestamp": values["timestamp"]}
            values |= place | {
                "loss_max_step": step - index % PERIOD,
                "eta": write_eta(elapsed[-1] - elapsed[index]),
            }
            values["RAM"] = f"{20 + 10 * chance:.2f}/251.55G"
            counts = {"loss": 1} if chance < 1e-4 else {"grad_norm": 1} if chance < 5e-3 else {}
            position = f"{step - epoch * per_epoch * PERIOD}/{per_epoch * PERIOD}"
            yield like["train_iter"] | values | {"iter": position, "nonfinite": counts}
        yield like["train_epoch"] | values
        scores = {"loss": float(loss[index]), "top1_err": 20 + 50 / (epoch + 1) + random.random()}
        yield like["val_epoch"] | place | scores

    def start(epoch):
        return like["run_start"] | {"step": epoch * per_epoch * PERIOD, "config": {"seed": seed}}

    path.parent.mkdir(parents=True, exist_ok=True)
    attempts = [range(epochs // 2), range(epochs // 2 - 1, epochs)] if epochs > 10 else [range(epochs)]
    with open(path, "wb") as file:
        for attempt in attempts:
            file.write(orjson.dumps(start(attempt[0])) + b"\n")
            for epoch in attempt:
                file.writelines(orjson.dumps(record) + b"\n" for record in epoch_records(epoch))
        file.write(orjson.dumps(like["run_end"] | {"step": size * PERIOD}) + b"\n")
    return path


def summary_of(log):
    """Of the same records, without anything that an earlier call has cached."""
    return Log._of(Contents(log._contents.store, log._contents.files), []).summary()


def only_json(path):
    with open(path) as file:
        for line in file:
            json.loads(line)


def best_by_hand(folder):
    frames = (pd.DataFrame(map(json.loads, path.read_text().splitlines())) for path in folder.glob("*/*"))
    return [frame["top1_err"].min() for frame in frames]


def peak_memory(work):
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def show_growth(small, large):
    """`large` does ten times the work of `small`."""
    seconds = alternate({"small": small, "large": large}, 9)
    times = median(b / a for a, b in zip(seconds["small"], seconds["large"], strict=True))
    before, after = peak_memory(small), peak_memory(large)
    print(
        f"    peak memory {after / 2**20:.0f} MiB. From a tenth of the size: {times:.1f}x the time, "
        f"{after / before:.1f}x the memory  "
        f"target {MAX_GROWTH}: {met(max(times, after / before) <= MAX_GROWTH)}"
    )


def long_run(folder, like):
    path = write(folder / "long.jsonl", RECORDS // 500 - 1, 498, 0, like)
    short = read_log(write(folder / "short.jsonl", RECORDS // 5000 - 1, 498, 0, like))
    began, log = perf_counter(), read_log(path)
    reading = perf_counter() - began
    summary = summary_of(log)
    assert (summary["status"], summary["restarts"], len(summary["findings"])) == ("finished", 1, 20)
    sides = {"meters": lambda: summary_of(log), "json.loads": lambda: only_json(path)}
    seconds = alternate(sides, ROUNDS)
    show(f"summary() of {RECORDS:,} records", seconds, {"json.loads": 1.7})
    show_growth(lambda: summary_of(short), sides["meters"])
    with_reading = [reading + each for each in seconds["meters"]]
    show(
        "the same, with the one reading of the log", seconds | {"meters": with_reading}, {"json.loads": None}
    )


def many_runs(folder, like):
    for run in range(RUNS):
        write(folder / f"{run}/stats.jsonl", 10, 98, run, like)
    assert sorted(read_runs(folder).table()["best"]) == sorted(best_by_hand(folder))
    sides = {
        "meters": lambda: read_runs(folder).table(),
        "json.loads and pandas": lambda: best_by_hand(folder),
    }
    show(
        f"the table of {RUNS} runs of 1,000 records", alternate(sides, ROUNDS), {"json.loads and pandas": 1.5}
    )
    few = [folder / str(run) for run in range(RUNS // 10)]
    show_growth(lambda: read_runs(few).table(), sides["meters"])


def main():
    like = templates()
    with TemporaryDirectory() as folder:
        long_run(Path(folder), like)
        many_runs(Path(folder, "sweep"), like)
