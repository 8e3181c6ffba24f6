"""A log as CSV, Parquet or JSON lines."""

import csv
from collections.abc import Callable
from typing import Any

import numpy as np
import orjson

from meters.logs._frames import as_text
from meters.logs._log import Log
from meters.logs._table import Column

_ROWS_AT_ONCE = 10_000


def write_jsonl(log: Log, kind: str | None, path: str) -> None:
    with open(path, "wb") as file:
        for wire in log._store.wires(log._types(kind)):
            file.write(orjson.dumps(wire, option=orjson.OPT_APPEND_NEWLINE))


def write_parquet(log: Log, kind: str | None, path: str) -> None:
    log.to_polars(kind).write_parquet(path)


def write_csv(log: Log, kind: str | None, path: str) -> None:
    columns = log._columns(kind)
    with open(path, "w", newline="", encoding="utf-8", errors="replace") as file:
        writer = csv.writer(file)
        writer.writerow(map(_inert, columns))
        for start in range(0, len(columns["line"]), _ROWS_AT_ONCE):
            cells = [_cells(column[start : start + _ROWS_AT_ONCE]) for column in columns.values()]
            writer.writerows(zip(*cells, strict=True))


WRITERS: dict[str, Callable[[Log, str | None, str], None]] = {
    ".csv": write_csv,
    ".parquet": write_parquet,
    ".jsonl": write_jsonl,
}


def _cells(column: Column) -> list[Any]:
    if column.dtype == object:
        return [_inert(as_text(value) or "") for value in column]
    if column.dtype.kind == "M":
        return [text.replace("NaT", "") for text in np.datetime_as_string(column, timezone="UTC").tolist()]
    if column.dtype.kind == "m":
        column = column / np.timedelta64(1, "s")
    return [None if value != value else value for value in column.tolist()]


def _inert(text: str) -> str:
    """A spreadsheet would run such a cell as a formula."""
    return (
        f"'{text}"
        if text.startswith(("\t", "\r")) or text.lstrip().startswith(("=", "+", "-", "@"))
        else text
    )
