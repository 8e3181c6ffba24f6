"""Top-k accuracy of several heads, such as a verb and a noun."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from meters._errors import WarnOnce, label_text
from meters._runtime.arrays import Array
from meters.metrics._base import (
    Contribution,
    MetricInputs,
    Scorer,
    checked_ks,
)
from meters.metrics._classes import IGNORED, Ranked, count_misses, measure_ranks, read_ranks


@dataclass(frozen=True, init=False)
class MultiHead(Scorer):
    """`MultiHead("verb", "noun")` gives `verb_top1_acc` and so on, and `top1_acc` for all heads at once.

    `preds` and `labels` are mappings by head, and each head is ranked as by `TopK`.
    """

    heads: tuple[str, ...]
    ks: tuple[int, ...]

    def __init__(self, *heads: str, ks: Sequence[int] = (1, 5)) -> None:
        heads = tuple(label_text("each head", head) for head in heads)
        if not heads or len(set(heads)) < len(heads):
            raise ValueError(f"heads must be different names, such as MultiHead('verb', 'noun'), not {heads}")
        for head in heads:
            if "/" in head or f"{head}_".startswith(("_", "dt_", "min_", "max_")):
                raise ValueError(f"the head {head!r} would make reserved keys; rename it")
        object.__setattr__(self, "heads", heads)
        object.__setattr__(self, "ks", checked_ks(ks))

    @cached_property
    def _once(self) -> WarnOnce:
        return WarnOnce()

    @property
    def keys(self) -> tuple[str, ...]:
        return tuple(key for head in ("", *self.heads) for key in self._keys_of(head))

    @property
    def identity(self) -> str:
        return f"MultiHead({', '.join(map(repr, self.heads))}, ks={self.ks})"

    def measure(self, batch: MetricInputs) -> Sequence[Array]:
        given: dict[str, Any] = {}
        for head in self.heads:
            given |= {
                f"{name}[{head!r}]": self._of_head(name, getattr(batch, name), head) for name in _BY_HEAD
            }
        arrays = batch.arrays(self, **given)
        measured: list[Any] = []
        for head, preds, labels in zip(self.heads, arrays[::2], arrays[1::2], strict=True):
            measured += measure_ranks(preds, labels, -100, f"[{head!r}]")
        if len({tuple(preds.shape[:-1]) for preds in arrays[::2]}) > 1:
            shapes = ", ".join(str(tuple(preds.shape)) for preds in arrays[::2])
            raise ValueError(
                f"the heads of preds have the shapes {shapes}; each needs a row for every sample"
            )
        return measured

    def contribution(self, measured: Sequence[Array]) -> Contribution:
        ranks, classes, size = {}, {}, len(Ranked._fields)
        for index, head in enumerate(self.heads):
            ranked = Ranked(*measured[index * size : (index + 1) * size])
            ranks[head], classes[head] = read_ranks(ranked, -100, self._once, f"[{head!r}]"), ranked.classes
        # All heads are in the top k when the worst one is. A row that any head ignores doesn't count.
        by_head = np.array(list(ranks.values()))
        ranks[""], classes[""] = (
            np.where(by_head.min(0) == IGNORED, IGNORED, by_head.max(0)),
            min(classes.values()),
        )
        sums = []
        for head, head_ranks in ranks.items():
            rows, *misses = count_misses(
                head_ranks, np.array([0, *(k for k in self.ks if k <= classes[head])])
            )
            sums += [
                (key, 100.0 * (rows - n), rows) for key, n in zip(self._keys_of(head), misses, strict=False)
            ]
        return Contribution(sums)

    def _keys_of(self, head: str) -> list[str]:
        return [f"{head}_top{k}_acc".removeprefix("_") for k in self.ks]

    def _of_head(self, name: str, by_head: Any, head: str) -> Any:
        if by_head is None:
            return None
        if not isinstance(by_head, Mapping):
            raise TypeError(
                f"{name} must be a mapping with the heads {self.heads}, not {type(by_head).__name__}"
            )
        if head not in by_head:
            raise ValueError(f"{name} has no head {head!r}; it has {list(by_head)}")
        return by_head[head]


_BY_HEAD = ("preds", "labels")
