"""W&B's `wandb-history.jsonl`."""

from collections.abc import Iterator, Sequence
from typing import Any

from meters.logs._formats.base import Format, Item
from meters.logs._formats.transformers import Transformers
from meters.logs._rows import Row, split_key


class WandB(Format):
    name = "W&B"

    @classmethod
    def knows(cls, item: Item) -> bool:
        return "_step" in item.data and ("_timestamp" in item.data or "_runtime" in item.data)

    def rows(self, items: Sequence[Item]) -> Iterator[Row]:
        for item in items:
            if "_step" not in item.data:
                continue
            values = dict(_scalars(item.data))
            if "trainer/global_step" in values:  # Lightning's.
                values["step"] = values.pop("trainer/global_step")
            values |= {"timestamp": item.data.get("_timestamp")}
            if "train/global_step" in values:
                yield from Transformers().read(item.line, values)
                continue
            if not any(split_key(key)[1] == "step" for key in values):
                values["step"] = item.data["_step"]
            yield Row(item.line, values | {"elapsed": item.data.get("_runtime")})


def _scalars(data: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Media, histograms and tables are dicts with a `_type`."""
    for key, value in data.items():
        if isinstance(value, dict) and "_type" not in value:
            yield from _scalars(value, f"{prefix}{key}/")
        elif not isinstance(value, dict | list) and not key.startswith("_"):
            yield prefix + key, value
