"""Records as TensorBoard scalars."""

import os
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from meters._errors import require
from meters.schemas import Progress, Ram, Record
from meters.schemas._base import wire_keys

# `train/loss` is the curve that moves at each log point, and `val/loss` the result of a whole pass.
_SUBFOLDERS = {"train_epoch": "epoch", "val_iter": "iter", "test_iter": "iter", "loader_epoch": "epoch"}
_NO_SCALARS = {"_v", "_env", "step", "timestamp", "rank"}


class TensorBoard:
    """Writes every number of a record, as `train/loss`, `train/epoch/loss` or `val/top1_err`, at its `step`.

    It takes a folder, or a writer with `add_scalar`, such as torch's `SummaryWriter`.
    """

    def __init__(self, log_dir_or_writer: Any) -> None:
        self._own = isinstance(log_dir_or_writer, str | os.PathLike)
        if not self._own and not hasattr(log_dir_or_writer, "add_scalar"):
            raise TypeError(
                f"log_dir_or_writer must be a folder, or have add_scalar, not {log_dir_or_writer!r}"
            )
        self._writer = _EventFile(log_dir_or_writer) if self._own else log_dir_or_writer

    def __call__(self, record: Record) -> None:
        wire = record.to_dict()
        rank = f"rank{wire['rank']}" if "rank" in wire else None
        parts = wire["_type"].partition("_")[0], wire.get("name"), rank, _SUBFOLDERS.get(wire["_type"])
        folder = "/".join(str(part) for part in parts if part)
        for key, value in _scalars(record, wire):
            self._writer.add_scalar(f"{folder}/{key}", value, wire.get("step") or 0)
        if hasattr(self._writer, "flush"):
            self._writer.flush()

    def close(self) -> None:
        """Close the event file, if this sink made it. Optional: each record is flushed."""
        if self._own:
            self._writer.close()


def _scalars(record: Record, wire: dict[str, Any]) -> Iterator[tuple[str, float]]:
    names = wire_keys(type(record))
    for key in wire:
        value = getattr(record, names[key]) if key in names else wire[key]
        if key in _NO_SCALARS:
            continue
        if isinstance(value, Ram):
            yield from (("ram_used", value.used), ("ram_total", value.total))
        elif isinstance(value, Progress):
            yield key, value.current
        elif isinstance(value, timedelta):
            yield key, value.total_seconds()
        elif key == "nonfinite":
            yield key, sum(value.values())
            yield from ((f"{key}/{each}", count) for each, count in value.items())
        elif isinstance(value, int | float):
            yield key, float(value)


class _EventFile:
    """TensorBoard's own writer, which needs no torch. It is opened late, so a silent rank leaves no file."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._events = require("tensorboard.compat.proto.event_pb2", "tensorboard")
        self._open = require("tensorboard.summary.writer.event_file_writer", "tensorboard").EventFileWriter
        self._folder = os.fspath(folder)
        if "://" not in self._folder:
            self._folder = os.path.abspath(os.path.expanduser(folder))
            os.makedirs(self._folder, exist_ok=True)
        self._file: Any = None
        self._event = self._events.Event()

    def add_scalar(self, tag: str, value: float, step: int) -> None:
        self._event.step = step
        self._event.summary.value.add(tag=tag, simple_value=value)

    def flush(self) -> None:
        event, self._event = self._event, self._events.Event()
        event.wall_time = time.time()
        self._file = self._file or self._open(self._folder)
        self._file.add_event(event)
        self._file.flush()

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None
