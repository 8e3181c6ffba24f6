"""Takes the numbers out of a block of text, all at once.

What is left is the text's skeleton, with a `0` where each number was: `step 0 | loss: 0`. As no other digit
remains, the later stages can match a number as `0`, and find its value by counting the zeros before it.
"""

import re
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from meters.logs._plain.arrays import Floats, Ints, Mask

BAR = "‖"  # What a progress bar's drawing becomes, however full it is.

_DRAWINGS = (
    (b"%|", re.compile(rb"%\|[^|\n]{0,1200}\|"), b"%"),  # tqdm
    (b"[=", re.compile(rb"\[=[=>. ]{8,200}\]"), b""),  # Keras 2
    (b"..]", re.compile(rb"\[>?\.{8,200}\]"), b""),
    (b"#", re.compile(rb"\|#[# ]{19,200}\|"), b""),  # progress
    ("━".encode(), re.compile("━(?:━|╸|╺){8,200}".encode()), b""),  # Keras 3 and Rich
)
# Each starts with its letters, and only then looks behind: `re` finds a literal start many times faster.
_NOT_FINITE = [
    re.compile(rb"%b(?<![\w./@]...)(?<!of ...)(?:inity)?(?=(?:m?s)?(?![\w/]))" % word)
    for word in (b"nan", b"NaN", b"inf", b"Inf")
]
_OVERFLOW = b"9e999"  # Parses as infinity.
_MARGIN = b"  "  # So that every number has two bytes on either side.
_EXACT_DIGITS = 15
_POWERS = np.array([float(10**power) for power in range(23)])  # Those that a float holds exactly.
_MAY_PRECEDE_SIGN = np.isin(np.arange(256), list(b" \t\n=:([,|\"'"))


class Numerals(NamedTuple):
    skeleton: bytes
    values: Floats  # One for each `0`. A NaN is infinite.


def take_numerals(text: bytes) -> Numerals:
    for hint, drawing, kept in _DRAWINGS:
        if hint[-1:] in text and hint in text:  # One byte is found many times faster than several.
            text = drawing.sub(kept + BAR.encode(), text)
    for word in _NOT_FINITE:
        text = word.sub(_OVERFLOW, text)
    text = _MARGIN + text + _MARGIN
    codes = np.frombuffer(text, np.uint8)
    is_digit = codes - np.uint8(ord("0")) < 10
    runs = _find_runs(codes, is_digit)
    first = np.flatnonzero(~_previous(runs.point | runs.exponent | runs.comma))
    is_negative = codes[runs.starts[first] - 1] == ord("-")
    is_negative[is_negative] = _MAY_PRECEDE_SIGN[codes[runs.starts[first[is_negative]] - 2]]
    values = _magnitudes(text, runs, first)
    values[is_negative] *= -1

    starts, skeleton, is_kept = runs.starts[first], codes.copy(), ~is_digit
    is_kept[runs.ends[runs.point | runs.exponent | runs.comma]] = False
    is_kept[runs.starts[_previous(runs.exponent)] - 1] = False  # The exponent's sign, if it has one.
    is_kept[starts[is_negative] - 1] = False
    skeleton[starts], is_kept[starts] = ord("0"), True
    return Numerals(skeleton[is_kept].tobytes()[len(_MARGIN) : -len(_MARGIN)], values)


class _Runs(NamedTuple):
    """Runs of digits. The masks say which mark joins each to the next in one number, if any does."""

    starts: Ints
    ends: Ints
    point: Mask
    exponent: Mask
    comma: Mask


def _find_runs(codes: NDArray[np.uint8], is_digit: Mask) -> _Runs:
    edges = np.flatnonzero(is_digit[1:] != is_digit[:-1]) + 1
    starts, ends = edges[::2].copy(), edges[1::2].copy()
    mark, length, gap = codes[ends], ends - starts, _next(starts) - ends
    is_followed = gap == 1

    point = (mark == ord(".")) & is_followed
    point &= ~_previous(point) & ~_next(point)  # Not a version or an address.
    has_sign = (gap == 2) & ((codes[ends + 1] == ord("-")) | (codes[ends + 1] == ord("+")))
    exponent = ((mark == ord("e")) | (mark == ord("E"))) & (is_followed | has_sign) & _next(length <= 3)
    exponent &= ~_previous(exponent) & ~_next(point)
    comma = (mark == ord(",")) & is_followed & (length <= 3) & _next(length == 3)
    comma &= ~_previous(point | exponent)
    at = starts[comma]
    is_in_clock = (codes[at - 1] == ord(":")) & is_digit[at - 2]  # As in `12:30:05,123`.
    comma[comma] = ~is_in_clock & ((codes[at] != ord("0")) | is_digit[at + 1])  # Nor `0,523`.
    return _Runs(starts, ends, point, exponent, comma)


def _magnitudes(text: bytes, runs: _Runs, first: Ints) -> Floats:
    """`first` is each number's first run. Most numbers are an integer times a power of ten."""
    codes, length = np.frombuffer(text, np.uint8), runs.ends - runs.starts
    integers = _integers(codes, runs.starts, length)
    has_point = runs.point[first]
    last = first + has_point
    decimals = length[last] * has_point
    digits = integers[first] * _POWERS.take(decimals, mode="clip") + integers[last] * has_point
    power, scaled = -decimals, np.flatnonzero(runs.exponent[last])
    after = last[scaled] + 1
    power[scaled] += np.where(codes[runs.starts[after] - 1] == ord("-"), -1, 1) * integers[after].astype(int)
    values: Floats = digits * _POWERS.take(power, mode="clip") / _POWERS.take(-power, mode="clip")

    # That is rounded as `float` rounds only where a float holds both exactly.
    is_exact = (
        (length[first] + decimals <= _EXACT_DIGITS) & (np.abs(power) < len(_POWERS)) & ~runs.comma[first]
    )
    others = np.flatnonzero(~is_exact)
    ends = runs.ends[np.append(first[1:], len(length))[others] - 1]
    spans = zip(runs.starts[first[others]].tolist(), ends.tolist(), strict=True)
    values[others] = [float(text[start:end].replace(b",", b"")) for start, end in spans]
    return values


def _integers(codes: NDArray[np.uint8], starts: Ints, length: Ints) -> Floats:
    """Each run's value, a digit at a time. That of a run with too many digits is cut short."""
    integers, longer = (codes[starts] - ord("0")).astype(float), np.flatnonzero(length > 1)
    for place in range(1, _EXACT_DIGITS):
        if len(longer):
            integers[longer] = integers[longer] * 10 + (codes[starts[longer] + place] - ord("0"))
            longer = longer[length[longer] > place + 1]
    return integers


def _previous(mask: Mask) -> Mask:
    shifted = np.zeros_like(mask)
    shifted[1:] = mask[:-1]
    return shifted


def _next(column: NDArray[Any]) -> NDArray[Any]:
    shifted = np.zeros_like(column)
    shifted[:-1] = column[1:]
    return shifted
