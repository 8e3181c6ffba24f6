"""A table as the template takes it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

from meters._display import display_text, setting_text

_MOST_DIGITS = 9


class Cell(NamedTuple):
    text: str
    sort: float | None = None  # Without one, the cell is sorted by its text.
    style: str = ""  # Classes in `tables.css`.
    share: float | None = None  # The length of a bar behind the text, from 0 to 1.


Cells = dict[tuple[str, str], Cell]  # By their column's name and style.


class Column(NamedTuple):
    name: str
    style: str


class Row(NamedTuple):
    subject: int  # The number of the run or the group that the row is about.
    cells: list[Cell]


class Sheet(NamedTuple):
    columns: list[Column]
    rows: list[Row]


EMPTY = Cell("–", style="empty")  # noqa: RUF001


def sheet(rows: Sequence[tuple[int, Cells]]) -> Sheet:
    """A column without any value is left out."""
    columns = dict.fromkeys(column for _, cells in rows for column in cells)
    filled = [each for each in columns if any(cells.get(each, EMPTY) is not EMPTY for _, cells in rows)]
    return Sheet(
        [Column(display_text(name), style) for name, style in filled],
        [Row(subject, [cells.get(column, EMPTY) for column in filled]) for subject, cells in rows],
    )


def number(value: float | None, text: str | None = None) -> Cell:
    if value is None or math.isnan(value):
        return EMPTY
    text = text or (f"{value:,}" if isinstance(value, int) else display_text(value))
    return Cell(text, value if abs(value) < 1e300 else None)


def distinct_format(values: Iterable[float | None]) -> Callable[[float | None], str]:
    """A format with the usual four digits, or as many more as it takes to tell these values apart."""
    known = [value for value in values if value is not None]

    def count(digits: int) -> int:
        return len({f"{value:.{digits}g}" for value in known})

    digits = next(digits for digits in range(4, _MOST_DIGITS + 1) if count(digits) == count(_MOST_DIGITS))
    return lambda value: display_text(value) if digits == 4 or value is None else f"{value:.{digits}g}"


def spread_text(value: float) -> str:
    """Two digits: a spread from a few runs has no more."""
    return display_text(float(f"{value:.2g}"))


def setting(config: Mapping[str, object], key: str) -> Cell:
    if key not in config:
        return EMPTY
    value = config[key]
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
    text = "null" if value is None else setting_text(value)
    return Cell(text, value if is_number else None)  # type: ignore[arg-type]
