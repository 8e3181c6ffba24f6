"""The columns that the stages of the rule pass on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from meters.logs._plain.arrays import Floats, Ints, Mask, absent
from meters.logs._plain.templates import names
from meters.logs._plain.templates.template import Template


@dataclass(frozen=True, eq=False)
class Series:
    """One phase's values from the lines of one `print`, in the file's order."""

    template: Template
    phase: str | None  # None until it is known.
    order: Ints
    lines: Ints
    shapes: Ints  # Each row's shape, as an index.
    # At first the counters as printed, by their word, with totals as `batch_total`; and what the prefix
    # gave. `positions` makes them `epoch`, `iter` and `step`, with `epoch_total` and so on.
    position: dict[str, Floats]
    values: dict[str, Floats]
    means: dict[str, Floats]  # The running means that were printed after values.
    shares_line: bool = False  # These are the val values of a line that has train values too.
    granularity: str = "epoch"
    name: str | None = None  # Of a second val set.

    def __len__(self) -> int:
        return len(self.order)

    @property
    def is_train(self) -> bool:
        return self.phase == "train"

    @property
    def loss(self) -> Floats | None:
        key = "loss" if "loss" in self.values else next(filter(names.is_loss, self.values), None)
        return None if key is None else self.values[key]

    def get(self, key: str) -> Floats:
        return self.position[key] if key in self.position else absent(len(self))

    def take(self, rows: Mask | Ints) -> "Series":
        if rows.dtype == bool and rows.all():
            return self
        position, values, means = (
            {key: column[rows] for key, column in columns.items()}
            for columns in (self.position, self.values, self.means)
        )
        arrays = {"order": self.order[rows], "lines": self.lines[rows], "shapes": self.shapes[rows]}
        return replace(self, **arrays, position=position, values=values, means=means)  # type: ignore[arg-type]

    def with_position(self, *without: str, **columns: Floats) -> "Series":
        kept = {key: column for key, column in self.position.items() if key not in without}
        return replace(self, position=kept | columns)

    def first_rank(self) -> "Series":
        """Ranks print in turns, so only one rank's rows show how a counter moves."""
        ranks = self.position.get("rank")
        return self if ranks is None or np.isnan(ranks[0]) else self.take(ranks == ranks[0])


def train_order(all_series: Sequence[Series]) -> Ints:
    """Where the train lines are. A val pass is a stretch without any."""
    orders = [each.order for each in all_series if each.is_train]
    return np.sort(np.concatenate([np.empty(0, np.int64), *orders]))


class Unread:
    """Why each shape that gave no row gave none."""

    def __init__(self) -> None:
        self.reasons: dict[int, str] = {}

    def add(self, series: Series, reason: str) -> None:
        for shape in np.unique(series.shapes).tolist():
            self.reasons.setdefault(shape, reason)


class Found(NamedTuple):
    series: list[Series]
    headings: list[Series]  # Without values. They say where the lines below them are, or whose.


def concatenate(parts: Sequence[Series]) -> Series:
    if len(parts) == 1:
        return parts[0]

    def join(columns: Sequence[dict[str, Floats]]) -> dict[str, Floats]:
        keys = dict.fromkeys(key for each in columns for key in each)
        sizes = list(zip(columns, map(len, parts), strict=True))
        return {
            key: np.concatenate([each[key] if key in each else absent(size) for each, size in sizes])
            for key in keys
        }

    joined = replace(
        max(parts, key=len),
        phase=next((part.phase for part in parts if part.phase), None),
        order=np.concatenate([part.order for part in parts]),
        lines=np.concatenate([part.lines for part in parts]),
        shapes=np.concatenate([part.shapes for part in parts]),
        position=join([part.position for part in parts]),
        values=join([part.values for part in parts]),
        means=join([part.means for part in parts]),
    )
    return joined.take(np.argsort(joined.order, kind="stable"))
