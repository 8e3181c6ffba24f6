"""Tells what each shape became, or why it wasn't read."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from meters.logs._decode.part import Part
from meters.logs._plain.guess import Guess
from meters.logs._plain.records import keys_of, kind_of
from meters.logs._plain.shapes import Shape
from meters.logs._plain.suggest import suggest_pattern
from meters.logs._plain.template import read_template

_MOST_UNREAD_SHAPES = 100
_LONGEST_EXAMPLE = 400


def explain_shapes(shapes: Sequence[Shape], guessed: Guess, forgotten: int) -> list[Part]:
    """The shapes that were read, and then the most frequent others, those with numbers first."""
    became: defaultdict[int, dict[str, list[str]]] = defaultdict(dict)
    for series in guessed.used:
        for index in np.unique(series.shapes).tolist():
            own, known = series.take(series.shapes == index), became[index].get(kind_of(series), [])
            columns = own.position | own.values
            keys = [key for key in keys_of(own) if not np.isnan(columns[key]).all()]
            became[index][kind_of(series)] = list(dict.fromkeys([*known, *keys]))
    parts = [_part(shapes[index], became[index]) for index in sorted(became)]
    unread = [index for index in range(len(shapes)) if index not in became]
    unread.sort(key=lambda index: ("0" not in shapes[index].text, -shapes[index].count))
    for index in unread[:_MOST_UNREAD_SHAPES]:
        shape = shapes[index]
        reason, pattern = "it has no number", None
        if "0" in shape.text:
            reason = guessed.reasons.get(index, "its numbers have no names that repeat")
            pattern = suggest_pattern(shape, read_template(shape.text, guessed.writer))
        parts.append(_part(shape, {})._replace(reason=reason, pattern=pattern))
    if others := forgotten + sum(shapes[index].count for index in unread[_MOST_UNREAD_SHAPES:]):
        parts.append(Part("other shapes", others, "", {}, "they are rarer than those above"))
    return parts


def _part(shape: Shape, became: dict[str, list[str]]) -> Part:
    return Part(
        shape.text.replace("0", "#")[:_LONGEST_EXAMPLE], shape.count, shape.example[:_LONGEST_EXAMPLE], became
    )
