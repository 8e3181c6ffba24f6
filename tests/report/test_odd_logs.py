"""Whatever a log holds, its report is made."""

import random
import re

import pytest

from meters import read_runs
from tests.report.support import run, write

ODD = [
    None,
    0,
    -1,
    1e-320,
    1e308,
    -1e308,
    2**63,
    10**30,
    True,
    "",
    "3/0",
    "\ud800",
    [],
    [[1, "a"]],
    [[1]],
    {},
    {"a": {}},
]
KEYS = [
    "step",
    "epoch",
    "iter",
    "elapsed",
    "timestamp",
    "loss",
    "top1_err",
    "dt",
    "dt_data",
    "dt_x",
    "samples",
]
KEYS += [
    "samples_per_sec",
    "name",
    "rank",
    "confusion",
    "f1/a",
    "grad_norm/a",
    "_env",
    "config",
    "nonfinite",
    "RAM",
]
TYPES = ["train_iter", "train_epoch", "val_iter", "val_epoch", "test_epoch", "stall", "run_start", "other"]


def spoiled(records, chance):
    """Some records are lost, and in others a value or the type is odd. A few keys are odd throughout."""
    throughout = {chance.choice(KEYS): chance.choice(ODD) for _ in range(chance.randrange(2))}
    share = chance.choice([0.02, 0.3])
    for record in records:
        if chance.random() < share:
            record = record | {chance.choice(KEYS): chance.choice(ODD)}
        if chance.random() < share / 3:
            record = record | {"_type": chance.choice(TYPES)}
        if chance.random() > share:
            yield record | throughout


@pytest.mark.filterwarnings("ignore::meters.MetersWarning", "error::RuntimeWarning")
@pytest.mark.parametrize("seed", range(20))
def test_odd_values_and_lost_records_stop_no_report(tmp_path, seed):
    chance = random.Random(seed)
    for number in range(chance.randint(1, 4)):
        config = {"lr": chance.choice(ODD) if number > 1 else 0.1, "seed": number}
        records = run(config, best=chance.choice([1.0, 2.0, 1e308]), train=lambda step: {"dt_data": 0.1})
        write(tmp_path / f"{number}.jsonl", spoiled(records, chance))
    runs = read_runs(tmp_path, stale=0)
    shown = set(re.findall(r'<span class="status (\w+)">', runs._report()))
    assert shown == {log.check(stale=0).status for log in runs.values()}
