"""What the tests of both trackers share."""

import os

from meters import TrainMeter, ValMeter


def snapshot(folder):
    """Every file's bytes and time. A folder's time shows a file that was created and removed again."""
    return {
        path: (os.stat(path).st_mtime_ns, path.read_bytes() if path.is_file() else None)
        for path in (folder, *folder.rglob("*"))
        if not path.is_symlink()
    }


def records_of(log, *, without=("timestamp", "elapsed")):
    return [{key: x for key, x in each.to_dict().items() if key not in without} for each in log.records()]


def train_with(sinks):
    """Two epochs of 20 steps, in which the loss is 100 less the step."""
    with TrainMeter(max_epoch=2, log_period=10, config={"lr": 0.5, "seed": 1}, sinks=sinks) as train:
        val = ValMeter(train=train)
        for epoch in range(2):
            for step in train.track(range(20), epoch):
                train.update_stats(loss=100.0 - 20 * epoch - step)
            train.log_epoch_stats()
            val.update_stats(top1_err=30.0 - epoch)
            val.log_epoch_stats()


def measurements(log):
    keys = ("_type", "step", "loss", "top1_err")
    return [
        [each.get(key) for key in keys] for each in records_of(log) if not each["_type"].startswith("run")
    ]
