"""Parses the keys whose values are strings, such as `"3/90"` and `"1:02:03"`, into numeric columns."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import chain, groupby, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from meters.logs._decode.dtypes import is_formatted
from meters.logs._table.store import Cells, PackedStrings, cell_values
from meters.schemas._fields import read_eta_seconds, read_progress, read_ram, read_size

# The columns that each key becomes, and how one of its strings is read.
_READERS: dict[str, tuple[tuple[str, ...], Callable[[object], Any]]] = {
    "epoch": (("epoch", "max_epoch"), read_progress),
    "iter": (("iter", "epoch_iters"), read_progress),
    "cur_epoch": (("cur_epoch",), lambda text: read_progress(text).current),
    "eta": (("eta",), read_eta_seconds),
    "gpu_mem": (("gpu_mem",), read_size),
    "gpu_reserved": (("gpu_reserved",), read_size),
    "RAM": (("ram_used", "ram_total"), read_ram),
}
COLUMNS_OF = {key: columns for key, (columns, _) in _READERS.items()}

# Fast path: in these forms, each column is a weighted sum of the integers in the string.
_TIME = "[0-9]{1,6}:[0-5][0-9]:[0-5][0-9]"
_PROGRESS = (("[0-9]{1,15}/[0-9]{1,15}", [[1, 0], [0, 1]]), ("[0-9]{1,15}", [[1, np.nan]]))
_ETA = ((_TIME, [[3600], [60], [1]]), (f"[0-9]{{1,8}} days?, {_TIME}", [[86_400], [3600], [60], [1]]))
_FORMS: dict[str, Sequence[tuple[str, Any]]] = {"epoch": _PROGRESS, "iter": _PROGRESS, "eta": _ETA}
_MIN_TOGETHER, _BATCH_SIZE = 32, 1024
_ONLY_DIGITS = bytes(byte if chr(byte) in "0123456789" else ord(" ") for byte in range(256))


def parse_cells(key: str, parts: Sequence[Cells]) -> NDArray[np.float64]:
    """A row for each of `COLUMNS_OF[key]`, with NaN where parsing fails. One column if all are alike."""
    packed = [each.lines for each in parts if isinstance(each, PackedStrings)]
    if len(packed) == len(parts) and "\n" not in packed[0] and packed.count(packed[0]) == len(packed):
        return read_all(key, packed[:1]).T
    parsed = []
    for is_numeric, alike in groupby(parts, is_formatted):
        if is_numeric:
            parsed += [_fields(key, cells) for cells in alike]
        else:
            parsed.append(read_all(key, list(chain.from_iterable(map(_strings, alike)))).T)
    return parsed[0] if len(parsed) == 1 else np.concatenate(parsed, 1)


def _fields(key: str, cells: Any) -> NDArray[np.float64]:
    fields = np.full((len(COLUMNS_OF[key]), len(cells)), np.nan)
    for row, name in zip(fields, cells.dtype.names, strict=False):
        row[:] = cells[name]
    return fields


def _strings(cells: Cells) -> Sequence[str]:
    """Other values become "", which parses as NaN."""
    if isinstance(cells, PackedStrings):
        return cell_values(cells)
    return [value if isinstance(value, str) else "" for value in cell_values(cells)]


def read_all(key: str, strings: Sequence[str]) -> NDArray[np.float64]:
    """A row for each string, and a column for each of `COLUMNS_OF[key]`. NaN where parsing fails."""
    distinct = list(dict.fromkeys(strings))
    parts = [
        _read_batch(key, distinct[start : start + _BATCH_SIZE])
        for start in range(0, len(distinct), _BATCH_SIZE)
    ]
    parsed = parts[0] if len(parts) == 1 else np.concatenate(parts)
    if len(distinct) == len(strings):
        return parsed
    row_of = dict(zip(distinct, range(len(distinct)), strict=True))
    return parsed.take(np.fromiter(map(row_of.__getitem__, strings), np.intp, len(strings)), 0)


def _read_batch(key: str, strings: Sequence[str]) -> NDArray[np.float64]:
    if len(strings) >= _MIN_TOGETHER and (together := _read_together(key, strings)) is not None:
        return together
    numbers = chain.from_iterable(map(read_one, repeat(key), strings))
    return np.fromiter(numbers, np.float64).reshape(len(strings), -1)


@lru_cache(maxsize=4096)
def read_one(key: str, string: str) -> tuple[float, ...]:
    columns, read = _READERS[key]
    try:
        values = read(string)
    except ValueError:
        return (np.nan,) * len(columns)
    return tuple(np.nan if x is None else float(x) for x in (values if len(columns) > 1 else [values]))


def _read_together(key: str, strings: Sequence[str]) -> NDArray[np.float64] | None:
    """Parse all at once if they share one of `_FORMS`, as neighbours usually do; otherwise None."""
    text = "\n".join(strings) + "\n"
    for pattern, weights in _FORMS.get(key, ()) if text.count("\n") == len(strings) else ():
        if re.fullmatch(f"(?:{pattern}\n)*", text):
            numbers = np.fromstring(text.encode().translate(_ONLY_DIGITS), np.int64, sep=" ")
            return np.asarray(numbers.reshape(len(strings), -1) @ np.array(weights), np.float64)
    return None
