"""Training got faster and validation slower. Is that real, or is the machine shared?"""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

from meters import TrainMeter, ValMeter
from meters.logs import compare


def run(log: Path, train_seconds: float, val_seconds: float) -> Path:
    for meter, seconds in ((TrainMeter, train_seconds), (ValMeter, val_seconds)):
        meter = meter(log_period=1, sinks=log)
        for _ in meter.track(range(60)):
            with meter.section("forward"):
                time.sleep(seconds)
        meter.log_epoch_stats()
    return log


with TemporaryDirectory() as folder:
    before, after = run(Path(folder, "a.jsonl"), 0.006, 0.002), run(Path(folder, "b.jsonl"), 0.003, 0.004)
    print(compare(before, after))  # From a shell: meters compare a.jsonl b.jsonl
