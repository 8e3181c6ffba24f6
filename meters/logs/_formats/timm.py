"""timm's `summary.csv`."""

from collections.abc import Iterator, Sequence

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows


class Timm(Format):
    name, first_epoch = "timm", 0

    @classmethod
    def matches(cls, item: Item) -> bool:
        return (
            item.data.keys() >= {"epoch", "train_loss", "eval_loss", "eval_top1"} and "step" not in item.data
        )

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in batches:
            ema = {key.removeprefix("ema_"): key for key in batch if key.startswith("ema_")}
            yield Rows(batch.without(*ema.values()))
            if ema:
                yield Rows(batch.only(["epoch"]).assign(name="ema") | batch.pick(ema), "val")
