"""A table as the template takes it."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from meters._display import display_text, setting_text


class Cell(NamedTuple):
    text: str
    sort: float | None = None  # Without one, the cell is sorted by its text.
    style: str = ""  # Classes in `report.css`.
    share: float | None = None  # The length of a bar behind the text, from 0 to 1.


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


def sheet(rows: Sequence[tuple[int, Mapping[tuple[str, str], Cell]]]) -> Sheet:
    """Cells are given by their column's name and style. A column without any value is left out."""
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


def setting(config: Mapping[str, object], key: str) -> Cell:
    if key not in config:
        return EMPTY
    value = config[key]
    is_number = isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
    text = "null" if value is None else setting_text(value)
    return Cell(text, value if is_number else None)  # type: ignore[arg-type]
