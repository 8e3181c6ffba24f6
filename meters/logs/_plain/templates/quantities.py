"""Reads one value in a shape, with its unit. Times become seconds, and sizes GiB."""

import re
from typing import NamedTuple

_SECONDS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "μs": 1e-6, "ms": 1e-3, "msec": 1e-3}
_SECONDS |= dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0)
_SECONDS |= dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0)
_SECONDS |= dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0)
_SECONDS |= dict.fromkeys(("d", "day", "days"), 86_400.0)
# Training scripts divide by powers of 1,024, whichever they call the result.
_GIB = {
    f"{letter}{ending}": 1024.0**power
    for letter, power in (("K", -2), ("M", -1), ("G", 0), ("T", 1))
    for ending in ("B", "iB", "b")
}
UNITS = _SECONDS | _GIB
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "x": 1.0}

_CLOCK = re.compile(r"(0 ?(?:days?|d),? ?)?(0:)?0:0(?![:\w])")
_UNIT = re.compile(r"0( ?)([^\W\d]+)((?:/[^\W\d]+)*)\.?")
_NAME_FOLLOWS = re.compile(r"[\w@\N{WORD JOINER}]|[-/]\w| ?[:=]| ?\(\w+\) ?[:=]")
_COUNT_AND_SHARE = re.compile(r"0 ?/0(?: ?=| ?\()(?P<share>0)(?:%?\)|%|(?![\w/]))")  # 9800/10000 (98%)
_SEVERAL = re.compile(r"0(?:[/.:-]0|,0(?![\w/])| /0|[*^]0| 0(?![\w/:%]| ?/| [^\W\d]))")
_TIME_NAME = re.compile(r"(?i)time|elapsed|eta|duration|took|cost|remain|left|^dt$")
_SIZE_NAME = re.compile(r"(?i)mem|ram")
_COUNTED = frozenset({"samples", "images", "imgs", "tokens", "frames", "words", "examples", "batches", "dB"})


class Quantity(NamedTuple):
    end: int
    terms: tuple[tuple[int, float], ...]  # Where each number is, and its factor. Empty if it is unclear.
    has_unit: bool = False


def read_quantity(text: str, start: int, name: str) -> Quantity:
    """`text` has a number at `start`."""
    is_time = bool(_TIME_NAME.search(name))
    if is_time and (clock := _CLOCK.match(text, start)):
        factors = [86_400.0] * bool(clock[1]) + [3600.0] * bool(clock[2]) + [60.0, 1.0]
        places = [at for at in range(start, clock.end()) if text[at] == "0"]
        return Quantity(clock.end(), tuple(zip(places, factors, strict=True)), True)
    if share := _COUNT_AND_SHARE.match(text, start):
        return Quantity(share.end(), ((share.start("share"), 1.0),))
    if several := _SEVERAL.match(text, start):
        return Quantity(several.end(), ())
    if is_time and (duration := _read_duration(text, start)).terms:
        return duration
    plain, unit = Quantity(start + 1, ((start, 1.0),)), _UNIT.match(text, start)
    if unit is None:
        return plain
    space, word, per = unit.groups()
    is_name = _NAME_FOLLOWS.match(text, unit.end()) or (space and text.startswith(" 0", unit.end()))
    if is_name:
        return plain
    if word in ("M", "G") and _SIZE_NAME.search(name):
        word += "B"
    if word in UNITS and (is_time or len(word) > 1 or word == "s"):
        return Quantity(unit.end(), ((start, UNITS[word]),), True)
    if per or word in _COUNTED:
        return plain._replace(end=unit.end())
    if space:
        return plain
    return Quantity(unit.end(), ((start, _MULTIPLES[word]),) if word in _MULTIPLES else ())


def _read_duration(text: str, start: int) -> Quantity:
    """As in `1h 5m 30s`."""
    terms: list[tuple[int, float]] = []
    at = end = start
    while (unit := _UNIT.match(text, at)) and unit[2] in _SECONDS and not text.startswith("=", unit.end()):
        if terms and _SECONDS[unit[2]] >= terms[-1][1]:
            break
        terms.append((at, _SECONDS[unit[2]]))
        end = unit.end()
        at = end + (len(" and ") if text.startswith(" and 0", end) else text.startswith((" ", ":"), end))
    return Quantity(end, tuple(terms), True)
