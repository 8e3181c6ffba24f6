"""Gives names to the numbers of the shapes that repeat."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from meters.logs._plain.arrays import Floats, is_whole, mostly
from meters.logs._plain.columns.series import Found, Series, Unread, concatenate
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.templates import names
from meters.logs._plain.templates.template import Template, read_template
from meters.logs._plain.templates.writers import Writer

_TRAINING_WORD = re.compile(r"(?i)loss|cost|acc|ep|step|iter|batch|train|val|test|dev|:0|=0")
_ASIDE = Template(why_unread="it occurs only once")
_MOST_NAME_VARIANTS = 32  # Of a name with a number in it, such as `top1`. With more, it is a file or an ID.


def find_series(shapes: Sequence[Shape], writer: Writer, unread: Unread) -> Found:
    printed = [read_template(shape.text, writer) if _may_matter(shape) else _ASIDE for shape in shapes]
    templates = _without_stray_words(printed, shapes)
    counts: defaultdict[Hashable, int] = defaultdict(int)
    for shape, template in zip(shapes, templates, strict=True):
        counts[_family(template)] += 0 if template.why_unread else shape.count
    groups: defaultdict[Hashable, list[Series]] = defaultdict(list)
    for index, template in enumerate(templates):
        if printed[index].why_unread:
            unread.reasons[index] = str(printed[index].why_unread)
        if template.why_unread:
            if template.is_heading and (template.counters or template.phase):
                groups[_family(template)].append(_heading(index, shapes[index], template))
        elif counts[_family(template)] < 2:
            unread.reasons[index] = "it occurs only once"
        else:
            for series in _series_of(index, shapes[index], template):
                groups[_kind_of_line(series)].append(series)
    marked = [
        index for index, each in enumerate(printed) if each.why_unread and not templates[index].why_unread
    ]
    joined = [each for parts in groups.values() if len(each := _without_echoes(concatenate(parts), marked))]
    return Found([each for each in joined if each.values], [each for each in joined if not each.values])


def _may_matter(shape: Shape) -> bool:
    """A quick test, which spares the work on each line of a data set or of generated samples."""
    return shape.count > 1 or bool(_TRAINING_WORD.search(shape.text))


def _without_stray_words(templates: list[Template], shapes: Sequence[Shape]) -> list[Template]:
    """A line may have a mark such as `[best]` before it, or what another process printed."""

    def meaning(template: Template) -> Hashable:
        fields = tuple((field.phase, field.name) for field in template.fields)
        return template.is_bar, fields, tuple(counter.word for counter in template.counters)

    usual = {
        meaning(template): (template.opening, shape.count)
        for shape, template in zip(shapes, templates, strict=True)
        if shape.count > 2 and template.counters and not template.why_unread
    }
    # If most such lines have words of their own, those words mean something.
    once = Counter(meaning(each) for shape, each in zip(shapes, templates, strict=True) if shape.count == 1)
    openings = {key: opening for key, (opening, count) in usual.items() if once[key] <= count}
    return [
        template._replace(opening=openings[meaning(template)], why_unread=None)
        if (shape.count == 1 or template.why_unread) and meaning(template) in openings
        else template
        for shape, template in zip(shapes, templates, strict=True)
    ]


def _without_echoes(series: Series, marked: Sequence[int]) -> Series:
    """A line marked as the best is a row where the counter goes on in it, and otherwise repeats one."""
    if not marked or not (is_marked := np.isin(series.shapes, marked)).any():
        return series
    counts = series.get(series.template.counters[-1].word)
    since, until = np.diff(counts, prepend=-1), np.diff(counts, append=np.nan)
    return series.take(~is_marked | (since > 0) | ((since < 0) & (until == 1)))


def _kind_of_line(series: Series) -> Hashable:
    """With a counter, a line that has a value more is still of the same kind."""
    template, keys = series.template, tuple(series.values)
    if template.is_bar:
        keys = ()
    elif any(counter.word != "epoch" for counter in template.counters):
        keys = (next(filter(names.is_loss, keys), None) or next(filter(names.is_score, keys), ""),)
    return series.phase or "train", series.shares_line, _family(template), keys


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
        # Two rates, as in `4466/6179 tok/s`, have no steady total.
        is_pair = (
            word not in ("epoch", "bar")
            and total_slot is not None
            and mostly(np.diff(numbers[:, total_slot]) != 0)
        )
        if is_whole(np.floor(column) if word == "epoch" else column) and not is_pair:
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
    measured = [phase for phase in values if _has_a_measure(phase, values[phase])]
    for phase in measured:
        # In `lr 0.1, val_loss 0.5` the rate is no train record of its own.
        upkeep = values["train"] if "train" not in measured and len(measured) == 1 else {}
        shares_line = phase != "train" and "train" in measured
        yield replace(
            series, phase=phase, values=values[phase] | upkeep, means=means[phase], shares_line=shares_line
        )


def _has_a_measure(phase: str | None, values: dict[str, Floats]) -> bool:
    """Unlike a setting or a count, a score under an unknown name has decimals, and changes."""
    return any(map(names.is_measure, values)) or any(
        names.may_be_result(phase, name) and not is_whole(column) and (column != column[0]).any()
        for name, column in values.items()
    )


def _sum_of_terms(numbers: Floats, terms: tuple[tuple[int, float], ...]) -> Floats:
    # Dividing by 1,000 is exact where multiplying by 0.001 is not.
    parts = [
        numbers[:, slot] / round(1 / factor) if factor < 1 else numbers[:, slot] * factor
        for slot, factor in terms
    ]
    return sum(parts[1:], parts[0])
