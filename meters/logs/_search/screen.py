"""Judges from a few of its bytes whether a file in a folder is worth reading. A named file always is."""

import csv
import json
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

from meters.logs._decode.csv_file import detect_delimiter
from meters.logs._decode.literals import number_or_text
from meters.logs._files import find, trackers
from meters.logs._files.lines import LineReader, Problem, decode_line
from meters.logs._files.opening import is_binary
from meters.logs._keys import EXPORT_COLUMNS
from meters.logs._read.options import Patterns
from meters.logs._search.sample_tables import is_log_table, names_a_position

_PEEK = 2**12
_WINDOW = 2**17
_WINDOWS = 8  # Spread evenly over a large file, from its start to its end.
_MAX_ROWS = 100
_DATA_NAME = re.compile(r"(?i)generat|predict|preds|sample|completion")
_LOG_NAME = re.compile(
    r"(?i)(?<![a-z])(?:metrics?|stats|logs?|history|progress|scalars|loss(?:es)?)(?![a-z])"
)
_ARRAY_START = re.compile(r"\s*\[\s*(?=\{)")
_NEXT_ROW = re.compile(r"[\s,]*")
_COUNTER_OR_LOSS = re.compile(r"(?i)(?:loss|epoch|step|iter)\w{0,20}\W{1,4}[0-9]")
_DECIMAL = re.compile(r"[0-9]\.[0-9]")


def may_be_a_log(path: str, patterns: Patterns = ()) -> bool:
    """A file that is named like a log and can't be opened is one, so that the error is reported."""
    if not os.path.isfile(path) or trackers.is_wandb_file(path) or trackers.is_mlflow_database(path):
        return True
    if find.is_job_output(path):
        return True  # Anything may come before its first record.
    try:
        return _has_the_content_of_a_log(path, patterns)
    except OSError:
        return find.is_named_as_a_log(path)


def _has_the_content_of_a_log(path: str, patterns: Patterns) -> bool:
    with open(path, "rb") as file:
        start = file.read(_PEEK)
    if not start:
        return find.is_named_as_a_log(path) and not _DATA_NAME.search(os.path.basename(path))
    if start.startswith(b'{"_type":'):
        return True
    if is_binary(start) and not find.is_compressed_text(path):
        return find.is_named_as_a_log(path)
    if patterns:
        return True
    reader = LineReader(path)
    lines = _first_lines(reader)
    if not any(map(bytes.strip, lines)):
        return True
    name = os.path.basename(path)
    is_log = partial(is_log_table, is_named_so=bool(_LOG_NAME.search(name)) and not _DATA_NAME.search(name))
    if delimiter := detect_delimiter(lines):
        if EXPORT_COLUMNS.issubset(decode_line(lines[0]).strip().split(delimiter)):
            return False  # It is a copy of a log, or of a part of one, and often lies beside it.
        return not (table := _csv_rows(lines, delimiter)) or is_log(table)
    if (rows := _json_rows(lines)) is not None:
        later = (_json_rows(window[-_MAX_ROWS:]) or [] for window in _later_windows(reader))
        return is_log(rows) or any(map(is_log, later))
    if find.is_named_as_a_table(path):
        return reader.bytes.damage is not None
    # Text is dismissed only to save time, so where there is little of it, the reader decides.
    if reader.bytes.compression or os.path.getsize(path) <= _WINDOW * _WINDOWS or _reports_training(lines):
        return True
    return any(map(_reports_training, _later_windows(reader)))


def _first_lines(reader: LineReader) -> list[bytes]:
    """The lines of the first block, with the last one only if it is whole or the only one."""
    blocks = list(islice(reader.bytes.blocks(), 1))
    lines = [line for chunk in reader.chunks(blocks) if not isinstance(chunk, Problem) for line in chunk[1]]
    return lines if len(lines) < 2 or sum(map(len, blocks)) < _WINDOW else lines[:-1]


def _later_windows(reader: LineReader) -> Iterator[list[bytes]]:
    """The whole lines in each. A job's records may follow megabytes of its config."""
    size = os.path.getsize(reader.name)
    if reader.bytes.compression or size <= _WINDOW:
        return
    count = min(_WINDOWS - 1, size // _WINDOW)
    with open(reader.name, "rb") as file:
        for number in range(count, 0, -1):
            file.seek((size - _WINDOW) * number // count)
            yield file.read(_WINDOW).replace(b"\0", b"").splitlines()[1:-1]


def _reports_training(lines: list[bytes]) -> bool:
    return any(_DECIMAL.search(line) and _COUNTER_OR_LOSS.search(line) for line in map(decode_line, lines))


def _csv_rows(lines: list[bytes], delimiter: str) -> list[dict[str, Any]]:
    """Titles above the header have fewer cells."""
    try:
        text = (decode_line(line).replace("\r", "") + "\n" for line in lines)
        rows = [list(map(str.strip, row)) for row in islice(csv.reader(text, delimiter=delimiter), _MAX_ROWS)]
    except csv.Error:
        return []
    first = next((at for at, row in enumerate(rows) if _is_header(row)), 0)
    return [
        dict(zip(rows[first], map(number_or_text, row), strict=False))
        for row in rows[first + 1 :]
        if any(row)
    ]


def _is_header(cells: list[str]) -> bool:
    return sum(map(bool, cells)) > 1 and any(map(names_a_position, cells))


def _json_rows(lines: list[bytes]) -> list[dict[str, Any]] | None:
    """The first rows of a JSON array, or of JSON lines. None for any other text."""
    decoder, rows = json.JSONDecoder(), list[dict[str, Any]]()
    text = decode_line(b"\n".join(lines))
    array = _ARRAY_START.match(text)
    at = array.end() if array else len(text) - len(text.lstrip())
    while at < len(text) and len(rows) < _MAX_ROWS and text[at] != "]":
        try:
            row, at = decoder.raw_decode(text, at)
        except (ValueError, RecursionError):
            is_cut_off = array or "\n" not in text[at:].rstrip()
            return rows if rows and is_cut_off else None
        rows.append(row if isinstance(row, dict) else {})
        at = _NEXT_ROW.match(text, at).end()  # type: ignore[union-attr]
    return rows
