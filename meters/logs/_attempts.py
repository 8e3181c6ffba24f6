"""Restarts: the places where the position of the train records goes back."""

import numpy as np
from numpy.typing import NDArray

from meters.logs._store import Store
from meters.logs._table import Table


def attempts(store: Store) -> NDArray[np.int64]:
    """Each record's attempt, by its `order`. It counts from 1 in each file."""
    train = Table(store, ("train_iter", "train_epoch"))
    ends_epoch = train.per_block(lambda block: block.kind == "train_epoch", bool)
    step, epoch = train.numbers("step"), train.numbers("epoch")
    iteration = np.where(ends_epoch, np.inf, train.numbers("iter"))

    # Ranks that all write run ahead of each other, so only the first one in each file is followed.
    rank = np.nan_to_num(train.numbers("rank"), nan=-1)
    rows = np.flatnonzero(rank == rank[train.files.searchsorted(train.files)])
    before, now = rows[:-1], rows[1:]
    same_epoch = (epoch[now] == epoch[before]) | (np.isnan(epoch[now]) & np.isnan(epoch[before]))
    # A run by steps may log an epoch record now and then, and go on from the iteration before it.
    earlier = np.append(np.nan, iteration[rows])[: len(now)]
    goes_on = ends_epoch[before] & (step[now] > step[before]) & ~(iteration[now] <= earlier)
    back = (step[now] < step[before]) | (epoch[now] < epoch[before])
    back |= same_epoch & (iteration[now] < iteration[before]) & ~goes_on
    back &= train.files[now] == train.files[before]

    rises = np.zeros(store.size, np.int64)
    rises[train.order[now[back]]] = 1
    result = np.cumsum(rises) + 1
    starts: dict[int, int] = {}
    for block in store.blocks:
        starts.setdefault(block.file, block.chunk)
    for start in starts.values():
        result[start:] -= result[start] - 1
    return result
