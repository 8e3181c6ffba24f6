"""The rank whose records the rules follow, in a log that several ranks write."""

from typing import Any

import numpy as np

from meters._health.batch import TRAIN_TYPES, Floats, Mask, RecordColumns
from meters._health.finding import finite_number
from meters.schemas._base import RecordDict


class FirstRank:
    """Interleaved ranks would look like restarts, so only the first with a train record is followed."""

    def __init__(self) -> None:
        self.rank: float | None = None
        self._since = 0.0  # The number of that record. Until then, all ranks are followed.

    def follows(self, number: int, record: RecordDict) -> bool:
        if "rank" not in record or (rank := finite_number(record["rank"])) is None:
            return True
        if self.rank is None and record["_type"] in TRAIN_TYPES:
            self.rank, self._since = rank, number
        return self.rank is None or rank == self.rank or number < self._since

    def followed(self, numbers: Any, ranks: Floats, is_train: Mask) -> Mask:
        is_unranked = np.isnan(ranks)
        if self.rank is None:
            ranked = np.flatnonzero(is_train & ~is_unranked)
            if not len(ranked):
                return np.ones(len(ranks), bool)
            self.rank, self._since = float(ranks[ranked[0]]), float(numbers[ranked[0]])
        followed: Mask = is_unranked | (ranks == self.rank) | (numbers < self._since)
        return followed

    def followed_in(self, batch: RecordColumns) -> Mask:
        return self.followed(batch.index, batch.numbers("rank"), batch.of_type(*TRAIN_TYPES))
