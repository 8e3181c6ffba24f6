"""JSON or CSV rows from an unknown writer, such as a user's own loop. Only `rows.py`'s rule applies."""

from collections.abc import Iterator, Sequence
from typing import Any

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format, is_row
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key


class JsonRows(Format):
    name = "JSON rows"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return is_row(item._replace(data=_flat(item.data)))

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        return super().rows([flat for batch in batches for flat in _flat_batches(batch)])


class CsvRows(JsonRows):
    name = "CSV"


class JsonLists(JsonRows):
    name = "JSON lists"


def _flat(data: dict[str, Any]) -> dict[str, Any]:
    """Flatten `{"val": {"loss": 2}}` to `{"val/loss": 2}`."""
    if dict not in map(type, data.values()):
        return data
    flat: dict[str, Any] = {}
    for key, value in data.items():
        is_part = isinstance(value, dict) and _names_a_phase(key)
        flat |= {f"{key}/{name}": each for name, each in value.items()} if is_part else {key: value}
    return flat


def _flat_batches(batch: Batch) -> list[Batch]:
    is_nested = any(_names_a_phase(key) and batch.holds(key, dict).any() for key in batch)
    return batch.map_rows(_flat) if is_nested else [batch]


def _names_a_phase(key: str) -> bool:
    return split_key(f"{key}/loss")[0] is not None
