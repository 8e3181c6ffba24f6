"""The `stall` record, and its way from the watchdog's thread to the log, past the sinks' queue and locks."""

import time
from collections.abc import Sequence
from typing import Any

from meters._config import plain_text
from meters._health.stalls import describe_stall, is_in_loader
from meters._meter.timing.watchdog import to_stderr
from meters._runtime import ranks
from meters.schemas import Stall
from meters.schemas._base import RecordDict
from meters.schemas._fields import FORMAT_VERSION
from meters.sinks._alerts import Alerts
from meters.sinks._json_lines import JsonLines, append_directly


def stall_record(step: int, seconds: float, phase: str, stack: Sequence[str]) -> RecordDict:
    rank, size = ranks.rank_and_size()
    record: RecordDict = {"_type": "stall", "_v": FORMAT_VERSION, "rank": rank}
    if size > 1:
        record["world_size"] = size
    # A manual loop or a trainer may draw a batch without telling the meter.
    phase = "loading" if phase != "paused" and is_in_loader(stack) else phase
    return record | {
        "step": step,
        "timestamp": time.time(),
        "seconds": round(seconds, 3),
        "phase": phase,
        "stack": list(map(plain_text, stack)),
    }


def report_stall(record: RecordDict, sinks: Sequence[Any], *, writes: bool) -> None:
    """Every rank appends to the files. `Alerts` runs the user's code, so it is last, and on one rank."""
    for sink in sinks:
        try:
            if isinstance(sink, JsonLines):
                sink._append_directly(record)
            elif not callable(sink):
                append_directly(sink, record)
        except OSError as error:
            to_stderr(f"can't write the stall record: {error}")
    to_stderr(describe_stall([record]).to_finding().message)
    for sink in sinks:
        if writes and isinstance(sink, Alerts):
            sink(Stall.model_validate(record))
