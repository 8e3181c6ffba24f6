"""Medians and percentiles of many sliding windows at once."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from meters._health.batch import Floats, Indices


def windows(values: Floats, ends: Indices, size: int) -> Floats:
    """A row for each end: the `size` values before that index. Infinity stands for any before the first."""
    padded = np.concatenate((np.full(size, np.inf), values))
    return as_strided(padded, (len(values) + 1, size), padded.strides * 2)[ends]


class SortedWindows(NamedTuple):
    """What `sorted(deque(values[:end], maxlen=size))` gives, for each end."""

    values: Floats
    sizes: Indices

    @classmethod
    def of(cls, values: Floats, ends: Indices, size: int) -> "SortedWindows":
        ordered = windows(values, ends, size)
        ordered.sort()
        return cls(ordered, np.minimum(ends, size))

    def at(self, ranks: Indices) -> Floats:
        return self.values[np.arange(len(ranks)), ranks]

    def median(self) -> Floats:
        """To the last bit as `statistics.median`."""
        return (self.at((self.sizes - 1) // 2) + self.at(self.sizes // 2)) / 2
