"""Stable-Baselines3's `progress.csv` and `progress.json`."""

from collections.abc import Iterator, Sequence

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows


class StableBaselines(Format):
    """Its step is a name that `_keys.py` knows, since a CSV is told by its position column."""

    name = "Stable-Baselines3"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return "time/total_timesteps" in item.data

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        return super().rows([batch.rename(elapsed="time/time_elapsed") for batch in batches])
