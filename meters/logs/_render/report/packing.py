"""The page's numbers in a compact form. `assets/data.js` unpacks them."""

import base64
import json
import zlib
from typing import Any

import numpy as np

from meters.logs._table.table import Column

_FLOAT32_ERROR = 1e-7  # Relative. The page shows six digits.


class ArrayPack:
    """Collects arrays into one buffer. Equal arrays, such as the steps of a sweep's runs, are kept once."""

    def __init__(self) -> None:
        self._indices: dict[tuple[int, bytes], int] = {}

    def add(self, values: Column) -> int:
        """Returns the number by which the page asks for the array."""
        values = _narrowed(np.asarray(values, "<f8"))
        return self._indices.setdefault((values.itemsize, values.tobytes()), len(self._indices))

    def packed(self, description: dict[str, Any]) -> dict[str, str]:
        """The arrays, and the description that refers to them, as two strings."""
        shapes = [(size, len(data) // size) for size, data in self._indices]
        # All first bytes, then all second bytes, and so on: the high bytes of neighbours compress well.
        planes = (np.frombuffer(data, np.uint8).reshape(-1, size).T.tobytes() for size, data in self._indices)
        text = json.dumps(description | {"shapes": shapes}, separators=(",", ":"), allow_nan=False)
        return {"description": _compressed(text.encode()), "arrays": _compressed(b"".join(planes))}


def _narrowed(values: Column) -> Column:
    """As float32, unless that would change a count, such as a step, or overflow or underflow."""
    with np.errstate(all="ignore"):
        narrow = values.astype("<f4")
        are_counts = not (values % 1 > 0).any()
        is_changed = abs(narrow - values) > (0 if are_counts else _FLOAT32_ERROR * abs(values))
    return values if is_changed.any() else narrow


def _compressed(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data, 3)).decode()
