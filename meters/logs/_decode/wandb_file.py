"""Decodes W&B's `run-*.wandb`: its history as rows, and the run's name, config and outcome."""

import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import orjson

from meters._errors import require
from meters.logs._decode.item import Item, OnProblem
from meters.logs._decode.leveldb_log import LevelDbLog
from meters.logs._decode.tracked_run import Outcome, TrackedRun
from meters.logs._files.crashes import Crashes

_FILE_HEADER = b":W&B\xe1\xbe\0"  # The last byte is the format's version.
_MAX_OPEN_LINE = 4096  # A progress bar never ends its line.


def is_wandb_log(start: bytes) -> bool:
    return start.startswith(_FILE_HEADER)


class WandBDecoder:
    """Each call of `history` continues where the last one stopped.

    The records are parsed by W&B's classes. Its reader of the file opens it for writing, and is gone from
    recent versions.
    """

    def __init__(self, on_problem: OnProblem) -> None:
        self._record_class = require("wandb.proto.wandb_internal_pb2", "wandb").Record
        self._on_problem, self._log = on_problem, LevelDbLog(len(_FILE_HEADER), on_problem)
        self.run: TrackedRun | None = None
        self._is_preempted = False
        self._rows = 0
        self._crashes, self._open_line, self._stderr_lines = Crashes(), b"", 0

    @property
    def count(self) -> int:
        """The number of the last record. It serves as the line."""
        return self._log.count

    def history(self, blocks: Iterable[bytes], *, final: bool) -> Iterator[Item]:
        for data in self._log.records(blocks):
            try:
                record = self._record_class.FromString(data)
                if (kind := record.WhichOneof("record_type")) == "history":
                    yield Item(self.count, self._row(record.history))
                else:
                    self._note(kind, record)
            except Exception as error:  # Protobuf's errors differ between its builds.
                self._on_problem(self.count, f"is not a W&B record ({type(error).__name__})")
        if final and self._log.is_inside_a_record:
            self._on_problem(self.count + 1, "is a record that is cut off")

    def _row(self, history: Any) -> dict[str, Any]:
        # A run that several processes share has no step.
        values = {"_step": history.step.num if history.HasField("step") else self._rows}
        self._rows += 1
        # The keys come in a random order.
        _update(values, sorted(history.item, key=_key_path))
        return values

    def _note(self, kind: str | None, record: Any) -> None:
        if kind == "run":  # Written again when the run is renamed.
            self.run = self.run or TrackedRun("", record.run.start_time.ToMicroseconds() / 1e6 or None)
            self.run.name = record.run.display_name or record.run.run_id
            _update(self.run.config, record.run.config.update)
            self.run.config.pop("_wandb", None)
        elif kind == "config" and self.run:
            _update(self.run.config, record.config.update)
            self.run.config.pop("_wandb", None)
        elif kind in ("output", "output_raw"):
            output = getattr(record, kind)
            if output.output_type == output.STDERR:
                self._read_stderr(output.line)
        elif kind == "preempting":
            self._is_preempted = True
        elif kind == "exit" and self.run:
            self.run.outcome = self._outcome(record.exit)

    def _read_stderr(self, text: str) -> None:
        *lines, rest = (self._open_line + text.encode()).split(b"\n")
        if lines:
            self._crashes.read(self._stderr_lines + 1, lines)
        self._open_line, self._stderr_lines = rest[-_MAX_OPEN_LINE:], self._stderr_lines + len(lines)

    def _outcome(self, end: Any) -> Outcome:
        if self._is_preempted or not end.exit_code:
            return Outcome(not self._is_preempted and not getattr(end, "not_complete", False))
        return Outcome(False, self._crashes.between(0, math.inf) or f"exit code {end.exit_code}")


def _key_path(item: Any) -> list[str]:
    return list(item.nested_key) or [item.key]


def _update(values: dict[str, Any], items: Iterable[Any]) -> None:
    for item in items:
        *parents, name = _key_path(item)
        inner = values
        for parent in parents:
            if not isinstance(inner.get(parent), dict):
                inner[parent] = {}
            inner = inner[parent]
        inner[name] = _parsed(item.value_json)


def _parsed(text: str) -> Any:
    try:
        return orjson.loads(text)
    except orjson.JSONDecodeError:
        return json.loads(text)  # It reads a bare NaN.
