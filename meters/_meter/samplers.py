"""What a loader tells about its samples: how many there are, and which are padding."""

import sys
from typing import Any

from meters.metrics._base import Padding


def dataset_size(loader: Any) -> int | None:
    try:
        return len(loader.dataset)
    except (AttributeError, TypeError, NotImplementedError):
        return None


def padded_batch(loader: Any) -> Padding | None:
    """The padding of the loader's last batch on this rank, if a DistributedSampler has added any.

    That sampler repeats samples until the ranks have equally many, and deals them out in turn. So a rank gets
    at most one repeat, and gets it last, shuffled or not.
    """
    data = sys.modules.get("torch.utils.data")
    batcher = getattr(loader, "batch_sampler", None)
    sampler = getattr(loader if batcher is None else batcher, "sampler", None)
    if sampler is None:
        sampler = getattr(loader, "sampler", None)
    # A subclass that deals differently, such as one that doesn't pad, is not ours to correct.
    if data is None or not isinstance(sampler, data.DistributedSampler) or not _pads(sampler):
        return None
    if batcher is None:
        return Padding(0, 1, repeats=True)
    batch_size = getattr(batcher, "batch_size", None)
    if not batch_size:
        return Padding(0, None, repeats=True)  # The update will tell the size.
    if len(sampler) % batch_size and getattr(batcher, "drop_last", False):
        return None
    size = len(sampler) % batch_size or batch_size
    return Padding(size - 1, size, repeats=True)


def _pads(sampler: Any) -> bool:
    samples, ranks = len(sampler.dataset), sampler.num_replicas
    real = len(range(sampler.rank, samples, ranks))
    return bool(len(sampler) == -(samples // -ranks) == real + 1)
