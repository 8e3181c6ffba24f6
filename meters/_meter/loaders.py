"""What a loader tells about its samples: how many there are, and which are padding."""

import sys
from collections.abc import Hashable, Sized
from dataclasses import dataclass, field
from typing import Any

from meters._errors import warn
from meters._meter.tracking import known_length
from meters.metrics._base import Padding


@dataclass
class Loaded:
    """What `ValMeter.track` has learnt of this pass's loaders. A resumed pass may get only their batches."""

    dataset_size: int | None = None
    padded_at: int | None = None  # The index of the batch that a DistributedSampler has padded.
    padded_size: int | None = None

    def learn(self, loader: Any, start: int, fed: bool) -> None:
        sampler = _distributed_sampler(loader)
        if not start:  # Several loaders may feed one pass.
            earlier = self.dataset_size if fed else 0
            size = known_length(getattr(loader, "dataset", None))
            self.dataset_size = None if size is None or earlier is None else earlier + size
        if sampler is not None or not start:
            self.padded_at, self.padded_size = _padded_batch(loader, sampler) or (None, None)


@dataclass
class PaddedBatch:
    """A batch whose last sample is a repeat. It may be fed whole, or piece by piece."""

    size: int | None
    _fed: dict[Hashable, int] = field(default_factory=dict)  # Samples so far, for each kind of update.

    def padding(self, kind: Hashable, size: int | None) -> Padding | None:
        """The padding of the next update of this kind, which has `size` rows."""
        if size is None or (self.size and size % self.size == 0):
            return Padding(self.size - 1, self.size, repeats=True) if self.size else None
        if self.size is None:
            return Padding(max(size - 1, 0), size, repeats=True)
        left = self.size - self._fed.get(kind, 0) % self.size
        return Padding(size - (size == left), size, repeats=True)

    def note(self, kind: Hashable, size: int | None) -> None:
        if size and self.size and size % self.size:
            self._fed[kind] = self._fed.get(kind, 0) + size

    def warn_if_missed(self) -> None:
        if self.size and any(fed % self.size for fed in self._fed.values()):
            warn(
                f"the last batch has {self.size} samples, one of them padding, but its updates had another "
                "number of rows, so the padding may be counted; pass valid= to update_stats"
            )


def _distributed_sampler(loader: Any) -> Any:
    data = sys.modules.get("torch.utils.data")
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    if sampler is None:
        sampler = getattr(loader, "sampler", None)
    return sampler if data is not None and isinstance(sampler, data.DistributedSampler) else None


def _padded_batch(loader: Any, sampler: Any) -> tuple[int, int | None] | None:
    """The index and the size of this rank's last batch, if the sampler has padded it.

    A DistributedSampler repeats samples until the ranks have equally many, and deals them out in turn. So a
    rank gets at most one repeat, and gets it last, shuffled or not.
    """
    if sampler is None:
        return None
    samples, ranks, own = len(sampler.dataset), sampler.num_replicas, len(sampler)
    # A subclass that deals differently, such as one that doesn't pad, is not ours to correct.
    if not own == -(samples // -ranks) == len(range(sampler.rank, samples, ranks)) + 1:
        return None
    batcher = getattr(loader, "batch_sampler", None)
    batch_size = 1 if batcher is None else getattr(batcher, "batch_size", None)
    if not batch_size:
        return (len(batcher) - 1, None) if isinstance(batcher, Sized) else None
    if own % batch_size and getattr(batcher, "drop_last", False):
        return None
    return (own - 1) // batch_size, own % batch_size or batch_size
