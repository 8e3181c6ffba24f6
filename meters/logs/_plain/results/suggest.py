"""Writes a pattern for a shape that wasn't read, for the user to paste or to edit."""

import re

import numpy as np

from meters.logs._plain.arrays import Floats, is_whole, mostly
from meters.logs._plain.lines.numerals import BAR
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.templates.names import is_measure
from meters.logs._plain.templates.template import Template

_MOST_NUMBERS = 24
_MOST_CONTEXT = 48  # Characters before the first number, and after the last.
_DECIMAL, _WITH_COMMAS, _WHOLE = r"[-+.\w]+", r"[-+.,\w]+", r"\d+"
_THOUSANDS = re.compile(r"\d,\d{3}\b")
_IN_WORD = re.compile(r"[^\W\d]0[^\W\d]+0|0[-.]0")  # A hash, a date or a version.
_TOKEN = re.compile(r"\s+|.", re.DOTALL)


def suggest_pattern(shape: Shape, template: Template) -> str | None:
    """None if its numbers are only a position, a bare progress bar, or a remark that occurs once."""
    has_measure = any(is_measure(field.name) for field in template.fields)
    if (template.is_bar and not template.fields) or (shape.count == 1 and not has_measure):
        return None
    text, numbers = shape.text.removeprefix(shape.label), shape.rows.numbers[:, :_MOST_NUMBERS]
    groups = _group_names(text, template, numbers)
    if set(groups.values()) <= {"epoch", "max_epoch", "step"}:
        return None
    pieces = text.split("0")[: max(groups) + 2]
    pattern = _literal(pieces[0][-_MOST_CONTEXT:].lstrip())
    for slot, piece in enumerate(pieces[1:]):
        number = _number_pattern(numbers[:, slot], shape.example)
        pattern += "" if not pattern or pattern.endswith(r"\s*") or pattern[-1].isalpha() else r"\s*"
        pattern += f"(?P<{groups[slot]}>{number})" if slot in groups else number
        pattern += _literal(piece[:_MOST_CONTEXT].rstrip() if slot == max(groups) else piece)
    return pattern


def _group_names(text: str, template: Template, numbers: Floats) -> dict[int, str]:
    """By slot."""
    width, names = numbers.shape[1], dict[int, str]()
    for word, slot, total_slot in template.counters:
        names[slot] = "epoch" if word == "epoch" else "step"
        names |= {total_slot: "max_epoch" if word == "epoch" else ""} if total_slot is not None else {}
    for field in template.fields:
        name = field.name.replace("0", "{:g}").format(
            *(numbers[0, slot] if slot < width else 0 for slot in field.name_slots)
        )
        prefix = "" if field.phase in (None, "train") else "test_" if field.phase == "test" else "val_"
        names |= dict.fromkeys([*field.name_slots, *(slot for slot, _ in field.terms)], "")
        names[field.terms[0][0]] = prefix + re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")
    for match in _IN_WORD.finditer(text):
        first = text.count("0", 0, match.start())
        names = dict.fromkeys((first, first + 1), "") | names
    if not template.counters and width > 1:
        rising = (
            slot
            for slot in range(width)
            if is_whole(numbers[:, slot]) and mostly(np.diff(numbers[:, slot]) > 0)
        )
        if (step := next(rising, None)) is not None:
            names[step] = "step"
    groups: dict[int, str] = {}
    for slot in range(width):
        name = names.get(slot, f"value_{slot + 1}")
        if name:
            groups[slot] = (
                name if name.isidentifier() and name not in groups.values() else f"value_{slot + 1}"
            )
    return groups


def _number_pattern(column: Floats, example: str) -> str:
    if _THOUSANDS.search(example) and (np.abs(column) >= 1000).any():
        return _WITH_COMMAS
    is_written_whole = is_whole(column) and re.search(
        rf"(?<![\d.])0*{column[0]:.0f}(?![\d]|\.\d|[eE][-+\d])", example
    )
    return (
        _WHOLE
        if is_written_whole and not re.search(rf"(?<!\d){column[0]:.0f}\.0+(?!\d)", example)
        else _DECIMAL
    )


def _literal(text: str) -> str:
    """Padding varies from line to line. A quote becomes `.`, so that any shell can quote the pattern."""
    special = {BAR: ".*?", "'": ".", '"': "."}
    return "".join(
        r"\s*"
        if token.isspace()
        else special.get(token) or (re.escape(token) if token in r".^$*+?{}[]\|()" else token)
        for token in _TOKEN.findall(text)
    )
