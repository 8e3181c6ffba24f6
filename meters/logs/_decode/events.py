"""Decodes TensorBoard event files into the scalars of each step, in time order."""

import math
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Any

from meters._errors import require
from meters.logs._decode.item import Item, OnProblem
from meters.logs._files.byte_reader import ByteReader, OnRead
from meters.logs._files.event_files import event_files

# An event's length, and that length's checksum. The data's checksum comes after the data.
_HEADER = struct.Struct("<QI")
_MAX_EVENT_BYTES = 16 * 2**20  # Larger events are graphs or videos, and are skipped.

ScalarEvent = tuple[
    float, int, int, dict[str, Any]
]  # Wall time, the event's number in its file, step, and values by tag.


class EventFileDecoder:
    """Each call of `scalars` continues where the last one stopped."""

    def __init__(self, source: ByteReader, on_problem: OnProblem, tag_of: Callable[[str], str] = str) -> None:
        self.bytes, self._on_problem, self._tag_of = source, on_problem, tag_of
        self._event = require("tensorboard.compat.proto.event_pb2", "tensorboard").Event
        self._buffer, self._skip, self._number, self._is_unreadable = b"", 0, 0, False
        self._not_scalars: set[str] = set()

    def scalars(self, blocks: Iterable[bytes], *, final: bool) -> Iterator[ScalarEvent]:
        for data in self._payloads(blocks):
            try:
                event = self._event.FromString(data)
                values = {
                    self._tag_of(each.tag): x
                    for each in event.summary.value
                    if (x := self._scalar_value(each)) is not None
                }
            except Exception as error:  # Protobuf's errors differ between its builds.
                self._on_problem(self._number, f"is not a TensorBoard event ({type(error).__name__})")
                continue
            if values:
                yield event.wall_time, self._number, event.step, values
        if final and not self._is_unreadable and (self._buffer or self._skip or self.bytes.damage):
            self._on_problem(self._number + 1, self.bytes.damage or "is an event that is cut off")

    def _payloads(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        checksum = _checksum()
        for block in blocks:
            skipped = min(self._skip, len(block))
            buffer, at, self._skip = self._buffer + block[skipped:], 0, self._skip - skipped
            while len(buffer) - at >= _HEADER.size and not self._is_unreadable:
                length = _checked_length(buffer[at : at + _HEADER.size])
                if length is None:
                    self._on_problem(
                        self._number + 1, "is an event with a damaged length, so no later one can be found"
                    )
                    self._is_unreadable = True
                    break
                start = at + _HEADER.size
                if length <= _MAX_EVENT_BYTES and start + length + 4 > len(buffer):
                    break
                at, self._number = start + length + 4, self._number + 1
                if length > _MAX_EVENT_BYTES:
                    self._skip = max(at - len(buffer), 0)
                elif checksum(data := buffer[start : at - 4]) == int.from_bytes(
                    buffer[at - 4 : at], "little"
                ):
                    yield data
                else:
                    self._on_problem(self._number, "is a damaged event: its checksum is wrong")
            self._buffer = b"" if self._is_unreadable else buffer[at:]

    def _scalar_value(self, value: Any) -> float | None:
        kind = value.WhichOneof("value")
        if kind == "simple_value":
            return float(value.simple_value)
        # A writer may name the plugin only in a tag's first event, so it is remembered.
        if value.metadata.plugin_data.plugin_name not in ("", "scalars"):
            self._not_scalars.add(value.tag)
        if (
            kind != "tensor"
            or value.tag in self._not_scalars
            or any(x.size != 1 for x in value.tensor.tensor_shape.dim)
        ):
            return None
        array = require("tensorboard.util.tensor_util", "tensorboard").make_ndarray(value.tensor)
        return float(array.item()) if array.dtype.kind in "fiub" else None


class EventFolderDecoder:
    """One run's event files: those in a folder, and in subfolders such as `train` and `validation`."""

    def __init__(self, folder: str, on_problem: OnProblem, on_read: OnRead | None) -> None:
        self._folder, self._on_problem, self._on_read = os.path.expanduser(folder), on_problem, on_read
        self.files: dict[str, EventFileDecoder] = {}

    def scalars(self, *, final: bool) -> list[ScalarEvent]:
        for path, phase in event_files(self._folder):
            if path not in self.files:
                self.files[path] = self._open(path, phase)
        events = [
            each for file in self.files.values() for each in file.scalars(file.bytes.blocks(), final=final)
        ]
        return sorted(events, key=lambda each: each[0]) if len(self.files) > 1 else events

    def _open(self, path: str, phase: str | None) -> EventFileDecoder:
        def on_problem(number: int, reason: str) -> None:
            self._on_problem(number, f"{reason} (in {os.path.relpath(path, self._folder)})")

        def tag_of(tag: str) -> str:
            return tag if phase is None or tag.startswith(f"{phase}/") else f"{phase}/{tag}"

        return EventFileDecoder(ByteReader(path, self._on_read), on_problem, tag_of)


def is_event_file(start: bytes) -> bool:
    """The first event holds a time, and then the file's version."""
    return (
        start[2:8] == bytes(6)
        and start[12:13] == b"\t"
        and (b"brain.Event" in start[:64] or start[21:22] in b"\x10*")
    )


def join_by_step(scalars: Iterable[ScalarEvent]) -> Iterator[Item]:
    """Writers emit one event per scalar, so consecutive events of a step are joined into one item."""
    line, joined = 0, dict[str, Any]()
    for time, number, step, values in scalars:
        values.pop("step", None)
        if joined and joined["step"] == step and all(_agrees(joined, *each) for each in values.items()):
            joined |= values
            continue
        if joined:
            yield Item(line, joined)
        line, joined = number, {"step": step, "timestamp": time} | values
    if joined:
        yield Item(line, joined)


def _agrees(values: dict[str, Any], tag: str, value: float) -> bool:
    earlier = values.get(tag, value)
    return bool(earlier == value or (math.isnan(earlier) and math.isnan(value)))


@lru_cache(maxsize=1024)
def _checked_length(header: bytes) -> int | None:
    length, checksum = _HEADER.unpack(header)
    return int(length) if checksum == _checksum()(header[:8]) else None


@cache
def _checksum() -> Callable[[bytes], int]:
    """TFRecord's masked CRC-32C. TensorBoard's own is in Python, and far slower."""
    try:
        crc = require("google_crc32c", "tensorboard").value
    except ImportError:
        crc = require("tensorboard.compat.tensorflow_stub.pywrap_tensorflow", "tensorboard").crc32c

    def masked(data: bytes) -> int:
        value: int = crc(data)
        return ((value >> 15 | value << 17) + 0xA282EAD8) & 0xFFFFFFFF

    return masked
