"""A CSV and plain text to a table: the time, the peak memory, and both at ten times the size."""

import csv
import re
import tracemalloc
from statistics import median

import numpy as np
import pandas as pd

from meters import read_log
from tests.benchmarks.rounds import alternate, met, show

ROWS, ROUNDS = 100_000, 7
LINE = re.compile(r"epoch (\d+) \| step (\d+) \| loss (\S+) \| lr (\S+) \| grad_norm (\S+)")


def random_frame(rows):
    frame = pd.DataFrame(
        np.random.default_rng(0).random((rows, 4)), columns=["loss", "lr", "grad_norm", "val_loss"]
    )
    frame.insert(0, "step", np.arange(1, rows + 1))
    frame.insert(0, "epoch", frame.index // 1000 + 1)
    frame["val_loss"] = frame["val_loss"].where(frame["step"] % 100 == 0)
    return frame


def write_csv(path, rows):
    random_frame(rows).to_csv(path, index=False)


def write_text(path, rows):
    with open(path, "w") as file:
        for epoch, step, loss, lr, norm, val_loss in random_frame(rows).itertuples(index=False):
            time = f"{step // 3600 % 24:02}:{step // 60 % 60:02}:{step % 60:02},{step % 997:03}"
            prefix = f"2026-01-01 {time}"
            values = f"loss {loss:.6f} | lr {lr:.4e} | grad_norm {norm:.6f}"
            file.write(f"{prefix} INFO epoch {epoch} | step {step} | {values}\n")
            if val_loss == val_loss:
                file.write(f"{prefix} INFO validation | step {step} | loss {val_loss:.6f}\n")


def with_meters(path):
    return read_log(path).to_pandas("train_iter")


def with_dict_reader(path):
    with open(path, newline="") as file:
        return pd.DataFrame(
            [{key: float(x) if x else None for key, x in row.items()} for row in csv.DictReader(file)]
        )


def with_polars(path):
    import polars as pl

    return pl.read_csv(path)


def with_a_regex(path):
    with open(path) as file:
        rows = [tuple(map(float, match.groups())) for match in map(LINE.search, file) if match]
    return pd.DataFrame(rows, columns=["epoch", "step", "loss", "lr", "grad_norm"])


def peak_memory(read, path):
    """What Python and NumPy allocate, so not Polars' memory, nor the buffers of pandas' parser."""
    tracemalloc.start()
    frame = read(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak, frame.memory_usage(deep=True).sum()


def compare(work, path, write, peers, most_memory=None):
    """`peers` has each one's reader and target. The first is also the peer for memory."""
    write(path, ROWS)
    readers = {"meters": with_meters} | {name: read for name, (read, _) in peers.items()}
    for name, read in readers.items():
        np.testing.assert_allclose(read(path)["loss"], with_meters(path)["loss"], err_msg=name)
    seconds = alternate({name: lambda read=read: read(path) for name, read in readers.items()}, ROUNDS)
    show(work, seconds, {name: target for name, (_, target) in peers.items()})

    (peak, table), peer = peak_memory(with_meters, path), next(iter(peers))
    verdict = f"  at most {most_memory}: {met(peak <= most_memory * table)}" if most_memory else ""
    print(f"  peak memory: {peak / 2**20:.1f} MiB, {peak / table:.2f} times its table{verdict}")
    theirs = peak_memory(readers[peer], path)[0]
    print(f"    {peer:<24}{theirs / 2**20:8.1f} MiB{theirs / peak:8.2f}x")

    write(large := path.with_stem("large"), 10 * ROWS)
    seconds = alternate({"small": lambda: with_meters(path), "large": lambda: with_meters(large)}, 3)
    growth = {
        "the file": large.stat().st_size / path.stat().st_size,
        "time": median(seconds["large"]) / median(seconds["small"]),
        "memory": peak_memory(with_meters, large)[0] / peak,
    }
    print(f"  at ten times the rows: {', '.join(f'{name} {ratio:.1f}x' for name, ratio in growth.items())}")


def main(folder):
    peers = {
        "csv.DictReader and pandas": (with_dict_reader, 1.5),
        "pandas.read_csv": (pd.read_csv, None),
        "polars.read_csv": (with_polars, None),
    }
    compare(f"a CSV of {ROWS:,} rows", folder / "metrics.csv", write_csv, peers, most_memory=3)
    peers = {"one regular expression": (with_a_regex, None)}
    compare(f"{ROWS:,} lines of plain text", folder / "train.log", write_text, peers)
