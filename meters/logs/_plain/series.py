"""Gives names to the numbers of the shapes that repeat."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from meters.logs._plain import names
from meters.logs._plain.arrays import Floats, Ints, Mask, absent, is_whole
from meters.logs._plain.shapes import Shape
from meters.logs._plain.template import Template, read_template
from meters.logs._plain.writers import Writer

_MOST_NAME_VARIANTS = 32  # Of a name with a number in it, such as `top1`. With more, it is a file or an ID.


@dataclass(frozen=True, eq=False)
class Series:
    """One phase's values from the lines of one `print`, in the file's order."""

    template: Template
    phase: str | None  # None until it is known.
    order: Ints
    lines: Ints
    shapes: Ints  # Each row's shape, as an index.
    # At first the counters as printed, by their word, with totals as `batch_total`; and what the prefix
    # gave. `positions.py` makes them `epoch`, `iter` and `step`, with `epoch_total` and so on.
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


def find_series(shapes: Sequence[Shape], writer: Writer, unread: Unread) -> Found:
    templates = _without_stray_words([read_template(shape.text, writer) for shape in shapes], shapes)
    counts: defaultdict[Hashable, int] = defaultdict(int)
    for shape, template in zip(shapes, templates, strict=True):
        counts[_family(template)] += 0 if template.why_unread else shape.count
    groups: defaultdict[Hashable, list[Series]] = defaultdict(list)
    for index, template in enumerate(templates):
        if template.why_unread:
            unread.reasons[index] = template.why_unread
            if template.is_heading and (template.counters or template.phase):
                groups[_family(template)].append(_heading(index, shapes[index], template))
        elif counts[_family(template)] < 2:
            unread.reasons[index] = "it occurs only once"
        else:
            for series in _series_of(index, shapes[index], template):
                groups[_kind_of_line(series)].append(series)
    joined = [concatenate(parts) for parts in groups.values()]
    return Found([each for each in joined if each.values], [each for each in joined if not each.values])


def _without_stray_words(templates: list[Template], shapes: Sequence[Shape]) -> list[Template]:
    """What another process printed, or a key that was pressed, may stand before a line."""

    def meaning(template: Template) -> Hashable:
        fields = tuple((field.phase, field.name) for field in template.fields)
        return template.is_bar, fields, tuple(counter.word for counter in template.counters)

    openings = {
        meaning(template): template.opening
        for shape, template in zip(shapes, templates, strict=True)
        if shape.count > 2 and template.counters and not template.why_unread
    }
    return [
        template._replace(opening=openings.get(meaning(template), template.opening))
        if shape.count == 1
        else template
        for shape, template in zip(shapes, templates, strict=True)
    ]


def _kind_of_line(series: Series) -> Hashable:
    """With a counter, a line that has a value more is still of the same kind."""
    template, keys = series.template, tuple(series.values)
    if template.is_bar:
        keys = ()
    elif any(counter.word != "epoch" for counter in template.counters):
        keys = (next(filter(names.is_loss, keys), None) or next(filter(names.is_score, keys)),)
    return series.phase or "train", series.shares_line, _family(template), keys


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


def _family(template: Template) -> Hashable:
    """The same for shapes that differ only in how they end."""
    first = next((field[:2] for field in template.fields if names.is_measure(field.name)), None)
    counters = tuple(counter.word for counter in template.counters)
    return template.opening, counters, None if template.is_bar else (template.phase, first)


def _heading(index: int, shape: Shape, template: Template) -> Series:
    rows = shape.rows
    position = rows.from_prefix | _counters(template, rows.numbers)
    return Series(
        template, template.phase, rows.order, rows.lines, np.full(len(rows.order), index), position, {}, {}
    )


def _counters(template: Template, numbers: Floats) -> dict[str, Floats]:
    position = {"leading": numbers[:, 0]} if template.leading and is_whole(numbers[:, 0]) else {}
    for word, slot, total_slot in template.counters:
        column = numbers[:, slot]
        if is_whole(np.floor(column) if word == "epoch" else column):
            position[word] = column
            if total_slot is not None and is_whole(numbers[:, total_slot]):
                position[f"{word}_total"] = numbers[:, total_slot]
    return position


def _series_of(index: int, shape: Shape, template: Template) -> Iterator[Series]:
    """One for each phase, and for each spelling of the names that have numbers in them."""
    whole, numbers = _heading(index, shape, template), shape.rows.numbers
    in_names = numbers[:, [slot for field in template.fields for slot in field.name_slots]]
    if (in_names == in_names[0]).all():
        yield from _with_values(whole, numbers)
        return
    spellings, spelling_of_row = np.unique(in_names, axis=0, return_inverse=True)
    for spelling in range(len(spellings) if len(spellings) <= _MOST_NAME_VARIANTS else 0):
        rows = spelling_of_row.ravel() == spelling
        yield from _with_values(whole.take(rows), numbers[rows])


def _with_values(series: Series, numbers: Floats) -> Iterator[Series]:
    fields = series.template.fields
    has_val = any(field.phase not in (None, "train") for field in fields)
    has_train = any(field.phase == "train" for field in fields)
    values: defaultdict[str | None, dict[str, Floats]] = defaultdict(dict)
    means: defaultdict[str | None, dict[str, Floats]] = defaultdict(dict)
    for field in fields:
        name = field.name.replace("0", "{:g}").format(*numbers[0, list(field.name_slots)])
        column = _sum_of_terms(numbers, field.terms)
        if name == "rank" and is_whole(column) and "rank" not in series.position:
            series = series.with_position(rank=column)
            continue
        phase = field.phase or ("train" if has_val or has_train else None)
        values[phase].setdefault(name, column)
        if field.mean_slot is not None and not field.has_unit:
            means[phase].setdefault(name, numbers[:, field.mean_slot])
    measured = [phase for phase in values if any(map(names.is_measure, values[phase]))]
    for phase in measured:
        # In `lr 0.1, val_loss 0.5` the rate is no train record of its own.
        upkeep = values["train"] if "train" not in measured and len(measured) == 1 else {}
        shares_line = phase != "train" and "train" in measured
        yield replace(
            series, phase=phase, values=values[phase] | upkeep, means=means[phase], shares_line=shares_line
        )


def _sum_of_terms(numbers: Floats, terms: tuple[tuple[int, float], ...]) -> Floats:
    # Dividing by 1,000 is exact where multiplying by 0.001 is not.
    parts = [
        numbers[:, slot] / round(1 / factor) if factor < 1 else numbers[:, slot] * factor
        for slot, factor in terms
    ]
    return sum(parts[1:], parts[0])
