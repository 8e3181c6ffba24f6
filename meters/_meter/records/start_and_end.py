"""`run_start` and `run_end`, which open and close one attempt at a run. They need a `config`."""

import time
from typing import Any

from meters._config import plain_text
from meters._meter.settings import Settings
from meters.schemas._base import RecordDict
from meters.schemas._fields import FORMAT_VERSION


class StartAndEnd:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.begin_attempt(0)

    def begin_attempt(self, step: int) -> None:
        self._first_step = step
        self.needs_start = self.needs_end = self._settings.config is not None

    def start_record(self, environment: dict[str, Any]) -> RecordDict:
        self.needs_start, self.needs_end = False, True
        record = _head("run_start", self._first_step)
        if self._settings.mode == "train":
            record["max_steps"] = self._settings.max_steps
        return record | {"config": self._settings.config, "_env": environment}

    def end_record(
        self, step: int, elapsed: float, error: BaseException | None, finished: bool | None
    ) -> RecordDict:
        self.needs_end = False
        record = _head("run_end", step) | {"elapsed": elapsed}
        if error is not None and not (isinstance(error, SystemExit) and not error.code):
            record["error"] = plain_text(f"{type(error).__name__}: {error}").removesuffix(": ")
            finished = False
        return record if finished is None else record | {"finished": finished}


def _head(kind: str, step: int) -> RecordDict:
    return {"_type": kind, "_v": FORMAT_VERSION, "step": step, "timestamp": time.time()}
