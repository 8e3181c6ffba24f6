"""Takes the numbers out of a block of text, all at once.

What is left is the text's skeleton, with a `0` where each number was: `step 0 | loss: 0`. As no other digit
remains, the later stages can match a number as `0`, and find its value by counting the zeros before it.
"""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from meters.logs._plain.arrays import Floats, Ints, Mask

BAR = "‖"  # What a progress bar's drawing becomes, however full it is.

_DRAWINGS = (
    (b"%|", re.compile(rb"%\|[^|\n]{0,1200}\|"), b"%"),  # tqdm
    (b"[=", re.compile(rb"\[=[=>. ]{8,200}\]"), b""),  # Keras 2
    (b"..]", re.compile(rb"\[>?\.{8,200}\]"), b""),
    ("━".encode(), re.compile("━(?:━|╸|╺){8,200}".encode()), b""),  # Keras 3 and Rich
)
# Each starts with its letters, and only then looks behind: `re` finds a literal start many times faster.
_NOT_FINITE = [
    re.compile(rb"%b(?<![\w./@]...)(?<!of ...)(?:inity)?(?=(?:m?s)?(?![\w/]))" % word)
    for word in (b"nan", b"NaN", b"inf", b"Inf")
]
_OVERFLOW = b"9e999"  # Parses as infinity.
_MARGIN = b"  "  # So that every number has two bytes on either side.
_MAY_PRECEDE_SIGN = np.isin(np.arange(256), list(b" \t\n=:([,|\"'"))


class Numerals(NamedTuple):
    skeleton: bytes
    values: Floats  # One for each `0`. A NaN is infinite.


def take_numerals(text: bytes) -> Numerals:
    for hint, drawing, kept in _DRAWINGS:
        if hint in text:
            text = drawing.sub(kept + BAR.encode(), text)
    for word in _NOT_FINITE:
        text = word.sub(_OVERFLOW, text)
    codes = np.frombuffer(bytearray(_MARGIN + text + _MARGIN), np.uint8)
    in_number = _in_number(codes)
    starts = np.flatnonzero(in_number[1:] > in_number[:-1]) + 1
    values = np.empty(0)
    if len(starts):
        digits = (codes * in_number).tobytes().translate(bytes.maketrans(b"\0", b" "), b",")
        values = np.fromstring(digits, sep=" ")
    codes[starts], in_number[starts] = ord("0"), False
    return Numerals(codes[~in_number].tobytes()[len(_MARGIN) : -len(_MARGIN)], values)


def _in_number(codes: NDArray[np.uint8]) -> Mask:
    """Finds the runs of digits, and then the marks that join two runs into one number."""
    in_number: Mask = codes - np.uint8(ord("0")) < 10
    edges: Ints = np.flatnonzero(in_number[1:] != in_number[:-1]) + 1
    starts, ends = edges[::2], edges[1::2]
    if not len(starts):
        return in_number
    before, mark, length = codes[starts - 1], codes[ends], ends - starts
    gap, next_length = np.append(starts[1:] - ends[:-1], 0), np.append(length[1:], 0)

    point = (mark == ord(".")) & (gap == 1)
    point &= ~_previous(point) & ~_next(point)  # Not a version or an address.
    has_sign = (gap == 2) & ((codes[ends + 1] == ord("-")) | (codes[ends + 1] == ord("+")))
    exponent = ((mark == ord("e")) | (mark == ord("E"))) & ((gap == 1) | has_sign) & (next_length <= 3)
    exponent &= ~_previous(exponent) & ~_next(point)
    comma = (mark == ord(",")) & (gap == 1) & (length <= 3) & (next_length == 3)
    is_in_clock = (before == ord(":")) & in_number[starts - 2]  # As in `12:30:05,123`.
    is_lone_zero = (length == 1) & (codes[starts] == ord("0"))
    comma &= ~(_previous(point) | _previous(exponent) | is_in_clock | is_lone_zero)

    in_number[ends[point | exponent | comma]] = True
    in_number[ends[exponent & has_sign] + 1] = True
    dashed = starts[before == ord("-")]
    in_number[dashed[_MAY_PRECEDE_SIGN[codes[dashed - 2]]] - 1] = True
    return in_number


def _previous(mask: Mask) -> Mask:
    return np.append(False, mask[:-1])


def _next(mask: Mask) -> Mask:
    return np.append(mask[1:], False)
