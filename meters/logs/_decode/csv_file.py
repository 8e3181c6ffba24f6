"""Decodes CSV and TSV by column, as programs write them and as spreadsheets save them."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress, islice, repeat
from typing import Any

import numpy as np
import orjson

from meters.logs._decode.batch import Batch, typed_column
from meters.logs._decode.dtypes import Array
from meters.logs._decode.item import OnProblem
from meters.logs._decode.literals import number_or_text
from meters.logs._files.lines import decode_line
from meters.logs._keys import EXPORT_COLUMNS, POSITION_KEYS, split_key

_MAX_TITLE_LINES = 20
_ABSENT = frozenset({"", "NA", "N/A", "n/a", "#N/A", "None", "null"})
_FILLED = re.compile(rb"[^ \t\r,;]")
_DICT = re.compile(r"""\{\s*["']""")
_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.]{0,30},[0-9][0-9,.]{0,30}(?:[eE][-+]?[0-9]{1,3})?")
# Unambiguous thousands separators: spaces, or a comma or point with the other mark after it.
_GROUPED = re.compile(
    r"([-+]?[1-9][0-9]{0,2}([ \xa0\u202f]|,(?=.*\.)|\.(?=.*,))[0-9]{3}(?:\2[0-9]{3}){0,5})((?!\2)[.,][0-9]+)?"
)
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[,.][0-9]{3}")


class AmbiguousCell(ValueError):
    """A cell that could be read in more than one way."""


class CsvDecoder:
    """A row's `order` is its line."""

    def __init__(self, on_problem: OnProblem, delimiter: str) -> None:
        self._on_problem, self._delimiter = on_problem, delimiter
        self.header: list[str] = []  # The latest. A resumed run may write another.
        self._decimal: str | None = None  # The decimal mark, once a number has revealed it.

    def batches(self, first: int, lines: list[bytes]) -> Iterator[Batch]:
        """Take consecutive lines, of which the first has the number `first`."""
        text = decode_line(b"\n".join(lines)).replace("\r\n", "\n").removesuffix("\r")
        rows, start = text.split("\n"), 0
        for index, row in enumerate(rows) if _may_be_header(text) else ():
            if _may_be_header(row) and _is_header(cells := _split_line(row, self._delimiter) or []):
                yield from self._read_rows(first + start, rows[start:index])
                self.header, start = _column_names(cells), index + 1
        yield from self._read_rows(first + start, rows[start:])

    def _read_rows(self, first: int, rows: list[str]) -> Iterator[Batch]:
        if not self.header or not rows:
            return
        lines, cells = self._split_plain(first, rows) or self._split_one_by_one(first, rows)
        self._decimal = self._decimal or _decimal_mark(cells)
        faults: dict[int, str] = {}
        columns = {
            key: self._read_column(key, cells[index :: len(self.header)], faults)
            for index, key in enumerate(self.header)
            if key
        }
        for row, reason in faults.items():
            self._on_problem(int(lines[row]), reason)
        yield from _by_shape(lines, columns, list(faults))

    def _split_plain(self, first: int, rows: list[str]) -> tuple[Array, list[str]] | None:
        """The line of each row, and all cells; if every row is as wide as the header, and has no quotes."""
        delimiter = self._delimiter
        text = delimiter.join(rows)
        is_plain = (
            not any(mark in text for mark in '"\r\ufeff') and max(map(len, rows)) < csv.field_size_limit()
        )
        if not is_plain or set(map(str.count, rows, repeat(delimiter))) != {len(self.header) - 1}:
            return None
        return np.arange(first, first + len(rows)), text.split(delimiter)

    def _split_one_by_one(self, first: int, rows: list[str]) -> tuple[Array, list[str]]:
        lines, all_cells, width = [], [], len(self.header)
        is_export = EXPORT_COLUMNS.issubset(self.header)
        for line, row in _whole_rows(first, rows) if is_export else enumerate(rows, first):
            cells = _split_line(row, self._delimiter)
            if cells is None:
                self._on_problem(line, "has a broken quote, or a cell that is too long")
            elif not any(cells):
                continue
            elif len(cells) < width:
                self._on_problem(line, f"is cut off: it has {len(cells)} cells, and the header {width}")
            elif any(cells[width:]):
                self._on_problem(
                    line,
                    f"has {len(cells)} cells, and the header {width}: two rows have run together, a "
                    "column was added, or the numbers have decimal commas",
                )
            else:
                lines.append(line)
                all_cells += cells[:width]
        return np.array(lines, np.int64), all_cells

    def _read_column(self, key: str, cells: list[str], faults: dict[int, str]) -> tuple[Array, Array | None]:
        """The values that are there, and a mask of their rows unless all have one. Adds to `faults`."""
        present = None if all(cells) else np.fromiter(map(bool, cells), bool, len(cells))
        filled = cells if present is None else list(filter(None, cells))
        if self._decimal != "," and (numbers := _plain_numbers(filled)) is not None:
            return numbers, present
        values = []
        for row, cell in enumerate(map(str.strip, cells)):
            try:
                value = self._parse_cell(cell)
                if key in POSITION_KEYS and type(value) is str and not re.fullmatch("[0-9]+/[0-9]+", value):
                    raise AmbiguousCell(f"has {value[:20]!r} for its {key}, which is not a number")
            except AmbiguousCell as error:
                value = None
                faults.setdefault(row, str(error))
            values.append(value)
        is_there = [value is not None for value in values]
        return typed_column(list(compress(values, is_there))), np.array(is_there, bool)

    def _parse_cell(self, cell: str) -> Any:
        if cell in _ABSENT:
            return None
        if cell[-1] == "%" and _is_number(cell[:-1].rstrip()):
            cell = cell[:-1].rstrip()
        value = number_or_text(cell)
        if type(value) is not str:
            if self._decimal == "," and _THOUSANDS.fullmatch(cell):
                raise AmbiguousCell(_ambiguous_number(cell, "point"))
            return value
        if grouped := _GROUPED.fullmatch(cell):
            return number_or_text(re.sub(r"[^-+0-9]", "", grouped[1]) + (grouped[3] or "").replace(",", "."))
        if not _WITH_COMMA.fullmatch(cell):
            return cell
        is_decimal = self._decimal == "," or (self._decimal is None and self._delimiter == ";")
        if not is_decimal or "." in cell or cell.count(",") > 1:
            raise AmbiguousCell(_ambiguous_number(cell, "comma"))
        return number_or_text(cell.replace(",", "."))


def _whole_rows(first: int, rows: list[str]) -> Iterator[tuple[int, str]]:
    """Joins the lines of a quoted cell, such as an error's message. Only our own quotes are trusted so."""
    start, is_open = 0, False
    for end, row in enumerate(rows, 1):
        is_open ^= row.count('"') % 2 == 1
        if not is_open:
            yield first + start, "\n".join(rows[start:end])
            start = end
    yield from enumerate(rows[start:], first + start)


def _plain_numbers(cells: list[str]) -> Array | None:
    """Numbers as programs write them are JSON too, and orjson reads that far faster than `float` does."""
    with suppress(ValueError):
        column = typed_column(orjson.loads(f"[{','.join(cells)}]"))
        if len(column) == len(cells) and column.dtype != object:
            return column
    return None


def _by_shape(
    lines: Array, columns: dict[str, tuple[Array, Array | None]], faulty: list[int]
) -> Iterator[Batch]:
    """A batch for each set of filled columns."""
    masks = {key: present for key, (_, present) in columns.items() if present is not None}
    if not masks:
        yield Batch(lines, lines, {key: values for key, (values, _) in columns.items()})
        return
    places = {key: np.cumsum(present) - 1 for key, present in masks.items()}  # Of each row among the values.
    bits = np.ascontiguousarray(np.packbits(list(masks.values()), axis=0).T)
    shapes = np.unique(bits.view(f"V{bits.shape[1]}").ravel(), return_inverse=True)[1]
    kept = np.delete(np.arange(len(lines)), faulty)
    kept = kept[shapes[kept].argsort(kind="stable")]
    groups = np.split(kept, np.flatnonzero(np.diff(shapes[kept])) + 1) if len(kept) else []
    for rows in sorted(groups, key=lambda rows: rows[0]):
        filled = {
            key: values[rows if present is None else places[key][rows]]
            for key, (values, present) in columns.items()
            if present is None or present[rows[0]]
        }
        if filled:
            yield Batch(own_lines := lines[rows], own_lines, filled)


def detect_delimiter(lines: Sequence[bytes]) -> str | None:
    """The delimiter, if the lines hold a header with an epoch or a step, and numbers below it."""
    filled = [decode_line(line) for line in islice(filter(_FILLED.search, lines[:2000]), _MAX_TITLE_LINES)]
    for delimiter in ",;\t":
        for index, line in enumerate(filled):
            if not _DICT.search(line) and _is_header(_split_line(line, delimiter) or []):
                below = [
                    cell
                    for each in filled[index + 1 : index + 4]
                    for cell in _split_line(each, delimiter) or ()
                ]
                if not below or sum(map(_is_number, below)) >= min(len(below), 2):
                    return delimiter
    return None


def _split_line(line: str, delimiter: str) -> list[str] | None:
    """A reader for each line, so that a broken quote swallows no later row."""
    try:
        row = next(
            csv.reader([line.strip("\r\ufeff")], delimiter=delimiter, skipinitialspace=True, strict=True)
        )
    except csv.Error:
        return None
    return list(map(str.strip, row))


def _may_be_header(text: str) -> bool:
    """A quick test that every header passes."""
    text = text.lower()
    return any(key in text for key in (*POSITION_KEYS, ",attempt,"))


def _is_header(cells: list[str]) -> bool:
    if EXPORT_COLUMNS.issubset(cells):
        return True
    # Any other table with a `_type` column, such as a saved frame, lacks too much of its records.
    if len(cells) < 2 or cells[0][:1].isdigit() or cells[0] == "_type":
        return False
    return any(split_key(cell)[1] in POSITION_KEYS for cell in cells) and not any(map(_is_number, cells))


def _is_number(cell: str) -> bool:
    return type(number_or_text(cell)) is not str or bool(_WITH_COMMA.fullmatch(cell))


def _column_names(cells: list[str]) -> list[str]:
    """Unique column names. Trainers write `epoch` and `step` in lower case; if they aren't, lower all."""
    if any(cell.lower() in POSITION_KEYS and not cell.islower() for cell in cells):
        cells = [cell.lower() for cell in cells]
    while not cells[-1]:
        cells.pop()
    seen: dict[str, int] = {}
    for index, cell in enumerate(cells):
        seen[cell] = seen.get(cell, -1) + 1
        cells[index] = f"{cell}.{seen[cell]}" if cell and seen[cell] else cell
    return cells


def _decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first unambiguous number: `0,5` and `12.34` are, and `1,234` isn't."""
    for cell in (cell.strip() for cell in cells if "." in cell or "," in cell):
        for mark in () if _THOUSANDS.fullmatch(cell) else ".,":
            if cell.count(mark) == 1 and type(number_or_text(cell.replace(mark, "."))) is float:
                return mark
    return None


def _ambiguous_number(cell: str, mark: str) -> str:
    return f"has {cell!r}, whose {mark} may be a decimal mark or a thousands separator; save it without those"
