"""The keys that are written as strings, such as `"3/90"` and `"1:02:03"`, read many at a time."""

import re
from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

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

# The fast path. In these forms each column is a weighted sum of the string's whole numbers.
_TIME = "[0-9]{1,6}:[0-5][0-9]:[0-5][0-9]"
_PROGRESS = (("[0-9]{1,15}/[0-9]{1,15}", [[1, 0], [0, 1]]), ("[0-9]{1,15}", [[1, np.nan]]))
_ETA = ((_TIME, [[3600], [60], [1]]), (f"[0-9]{{1,8}} days?, {_TIME}", [[86_400], [3600], [60], [1]]))
_FORMS: dict[str, Sequence[tuple[str, Any]]] = {"epoch": _PROGRESS, "iter": _PROGRESS, "eta": _ETA}
_ONLY_DIGITS = bytes(byte if chr(byte) in "0123456789" else ord(" ") for byte in range(256))


def read_all(key: str, words: Sequence[str]) -> NDArray[np.float64]:
    """A row for each word, and a column for each of the key's. NaN where a word can't be read."""
    columns, read = _READERS[key]
    values, left = np.full((len(words), len(columns)), np.nan), np.arange(len(words))
    for pattern, weights in _FORMS.get(key, ()) if len(words) > 50 else ():
        fits = np.fromiter(map(bool, map(re.compile(pattern).fullmatch, words)), bool, len(words))
        if fits.any():
            text = " ".join(compress(words, fits.tolist())).encode().translate(_ONLY_DIGITS)
            numbers = np.fromstring(text, np.int64, sep=" ").reshape(-1, len(weights), 1)
            values[left[fits]] = (numbers * np.array(weights)).sum(1)
            words, left = list(compress(words, (~fits).tolist())), left[~fits]
    for row, word in zip(left.tolist(), words, strict=True):
        try:  # noqa: SIM105 - `suppress` would double the time
            values[row] = read(word)
        except ValueError:
            pass
    return values
