"""Tells what each shape became, or why it wasn't read."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._decode.part import Part
from meters.logs._plain.arrays import Ints, Timeline
from meters.logs._plain.guess import Guess
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.results.records import keys_of, kind_of
from meters.logs._plain.results.suggest import suggest_pattern
from meters.logs._plain.templates.template import read_template
from meters.logs._plain.templates.writers import GENERAL, Writer

_MOST_UNREAD_SHAPES = 100
_LONGEST_EXAMPLE = 400


Became = dict[int, dict[str, list[str]]]  # By the shape's index and the record type, its keys there.


class ReadLines(NamedTuple):
    """Records of one type with the same keys."""

    kind: str
    keys: list[str]
    lines: Ints


def explain_shapes(shapes: Sequence[Shape], guessed: Guess, forgotten: int) -> list[Part]:
    became: Became = {}
    for series in guessed.used:
        for index in np.flatnonzero(np.bincount(series.shapes)).tolist():
            columns = series.position | series.values
            own = series.shapes == index
            _note(
                became,
                index,
                kind_of(series),
                [key for key in keys_of(series) if (own & ~np.isnan(columns[key])).any()],
            )
    reasons = defaultdict(lambda: "its values seem to be settings or counts", guessed.reasons)
    return _parts(shapes, became, reasons, guessed.writer, forgotten)


def explain_known(shapes: Sequence[Shape], known: Sequence[ReadLines], forgotten: int) -> list[Part]:
    became: Became = {}
    shape_at = Timeline(
        [(shape.rows.lines, np.full(shape.count, float(index))) for index, shape in enumerate(shapes)]
    )
    for kind, keys, lines in known:
        for index in np.unique(np.nan_to_num(shape_at.at_or_before(lines))).astype(int).tolist():
            _note(became, index, kind, keys)
    return _parts(
        shapes, became, defaultdict(lambda: "this file's format has no such line"), GENERAL, forgotten
    )


def _note(became: Became, index: int, kind: str, keys: list[str]) -> None:
    by_kind = became.setdefault(index, {})
    by_kind[kind] = list(dict.fromkeys([*by_kind.get(kind, ()), *keys]))


def _parts(
    shapes: Sequence[Shape], became: Became, reasons: Mapping[int, str], writer: Writer, forgotten: int
) -> list[Part]:
    """The shapes that were read, and then the most frequent others, those with numbers first."""
    parts = [_part(shapes[index], became[index]) for index in sorted(became)]
    unread = [index for index in range(len(shapes)) if index not in became]
    unread.sort(key=lambda index: ("0" not in shapes[index].text, -shapes[index].count))
    for index in unread[:_MOST_UNREAD_SHAPES]:
        shape, reason, pattern = shapes[index], "it has no number", None
        if "0" in shape.text:
            reason, pattern = reasons[index], suggest_pattern(shape, read_template(shape.text, writer))
        parts.append(_part(shape, {})._replace(reason=reason, pattern=pattern))
    if others := forgotten + sum(shapes[index].count for index in unread[_MOST_UNREAD_SHAPES:]):
        parts.append(Part("other shapes", others, "", {}, "they are rarer than those above"))
    return parts


def _part(shape: Shape, became: dict[str, list[str]]) -> Part:
    return Part(
        shape.text.replace("0", "#")[:_LONGEST_EXAMPLE], shape.count, shape.example[:_LONGEST_EXAMPLE], became
    )
