"""Keras's `CSVLogger`, and its TensorBoard callback."""

from collections.abc import Iterator, Sequence

from meters.logs._decode.batch import Batch
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows
from meters.logs._keys import split_key


class KerasCsv(Format):
    name, first_epoch = "Keras", 0

    @classmethod
    def count_matches(cls, sample: Sequence[Item]) -> int:
        """Keras sorts its columns. A sorted table whose epochs start at 1 is more likely a user's own."""
        first, *others = keys = [key for key in sample[0].data if key not in ("lr", "learning_rate")] or [""]
        epochs = [item.data.get("epoch") for item in sample[:2]]
        is_counting = type(epochs[0]) is int and epochs[0] != 1 and epochs[1:] in ([], [epochs[0] + 1])
        is_sorted = first == "epoch" and "loss" in keys and "step" not in keys and others == sorted(others)
        return len(sample) if is_sorted and is_counting else 0


class KerasEvents(Format):
    """The event step of `epoch_*` tags is the epoch. `*_vs_iterations` tags repeat them, and are skipped."""

    name, first_epoch = "Keras", 0

    @classmethod
    def count_matches(cls, sample: Sequence[Item]) -> int:
        names = {split_key(key)[1] for item in sample for key in item.data}
        return len(sample) if "epoch_loss" in names and "loss" not in names else 0

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in batches:
            for prefix, unit in (("batch_", "step"), ("epoch_", "epoch")):
                named = ((*split_key(key), key) for key in batch)
                values = {
                    f"{phase or 'train'}_{name.removeprefix(prefix)}": key
                    for phase, name, key in named
                    if name.startswith(prefix)
                }
                yield Rows(batch.pick({unit: "step", "timestamp": "timestamp"} | values))
