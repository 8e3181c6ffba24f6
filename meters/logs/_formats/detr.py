"""The `log.txt` of DETR, DINO, DeiT and MAE."""

from collections.abc import Iterator, Sequence

from meters.logs._decode.batch import Batch, side_by_side, typed_column
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format, only_rows
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key

_LISTS = {"coco_eval_bbox": "bbox", "coco_eval_masks": "segm"}


class Detr(Format):
    name, first_epoch = "DETR", 0

    @classmethod
    def count_matches(cls, sample: Sequence[Item]) -> int:
        """MAE is recognised only by `train_lr`. If such a log starts at epoch 1, it is a user's own."""
        rows = [
            item.data for item in sample if type(item.data.get("epoch")) is int and "step" not in item.data
        ]
        return sum("n_parameters" in row or ("train_lr" in row and rows[0]["epoch"] != 1) for row in rows)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in only_rows(batches):
            values, phases = [], sorted({split_key(key)[0] or "" for key in batch} - {""}) or ["train"]
            for key in batch:
                phase, name = split_key(key)
                # A key such as `n_parameters` describes both records.
                is_shared = not phase and name != "epoch"
                values.append(
                    batch.pick({f"{each}_{key}": key for each in phases} if is_shared else {key: key})
                )
                if name in _LISTS:
                    values += _scores(batch, key, f"{phase or 'test'}_{_LISTS[name]}")
            yield Rows(side_by_side(values))


def _scores(batch: Batch, key: str, prefix: str) -> Iterator[Batch]:
    """The first of pycocotools' twelve figures, under their names."""
    lists = [each if type(each) is list else [] for each in batch[key]]
    for index, score in enumerate(("AP", "AP50", "AP75")[: max(map(len, lists), default=0)]):
        name = f"{prefix}/{score}"
        values = typed_column([each[index] if each[index:] else None for each in lists])
        yield batch.pick({name: key}).assign(**{name: values})
