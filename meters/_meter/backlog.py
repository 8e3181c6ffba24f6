"""Updates that are still on a device, and those that came after them."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from meters._meter.update import Update
from meters._runtime import devices
from meters._runtime.arrays import fetch, is_tensor, loaded_torch

MOST_UPDATES = 256
MOST_BYTES = 64 * 2**20

_Kind = tuple[
    Any, Any, bool
]  # Tensors that one operation can join: device, dtype, and whether they have axes.


class _Place(NamedTuple):
    """Stands for a tensor, which is now a part of a pack."""

    kind: _Kind
    start: int
    shape: tuple[int, ...]


class Backlog:
    def __init__(self) -> None:
        self.device: Any = None  # The accelerator that was fed last.
        self.reset()

    def reset(self) -> None:
        self.waiting: deque[tuple[Update, dict[_Kind, Any]]] = deque()
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        return len(self.waiting) >= MOST_UPDATES or self._bytes >= MOST_BYTES

    def hold(self, update: Update) -> None:
        """Copy the update's arrays, since CUDA graphs and in-place ops reuse buffers, and queue it.

        Every operation on a device is a kernel launch, so tensors of one kind are copied together.
        """
        tensors: dict[_Kind, list[Any]] = {}
        sizes: dict[_Kind, int] = {}

        def set_aside(value: Any) -> Any:
            if isinstance(value, np.ndarray):
                self._bytes += value.nbytes
                return value.copy()
            if not is_tensor(value):
                return value
            shape = value.shape
            kind = value.device, value.dtype, bool(shape)
            start = sizes.get(kind, 0)
            sizes[kind] = start + value.numel()
            tensors.setdefault(kind, []).append(value.reshape(-1) if len(shape) > 1 else value)
            return _Place(kind, start, shape)

        update.convert(set_aside)
        packs = {}
        for kind, parts in tensors.items():
            self.device, dtype, have_axes = kind
            devices.note_use(self.device.type)
            packs[kind] = loaded_torch().cat(parts) if have_axes else loaded_torch().stack(parts)
            self._bytes += sizes[kind] * dtype.itemsize
        self.waiting.append((update, packs))

    def drain(self) -> Iterator[Update]:
        """The updates in order, on the host. This waits for the device."""
        waiting = list(self.waiting)
        fetched = iter(fetch([pack for _, packs in waiting for pack in packs.values()]))

        def put_back(value: Any) -> Any:
            if type(value) is not _Place:
                return value
            if not value.shape:
                return arrays[value.kind].item(value.start)
            return arrays[value.kind][value.start : value.start + math.prod(value.shape)].reshape(value.shape)

        for update, packs in waiting:
            if not self.waiting:
                break  # A signal handler has drained the rest.
            self.waiting.popleft()
            arrays = {kind: next(fetched) for kind in packs}
            update.convert(put_back)
            yield update
        self._bytes = 0
