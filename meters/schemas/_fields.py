"""Field types, and how to read and write those that are strings in JSON."""

import re
from collections.abc import Callable
from datetime import timedelta
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import BeforeValidator, Field, PlainSerializer, PlainValidator, WithJsonSchema


class Progress(NamedTuple):
    """A position counted from 1: `"3/90"`, or `"3"` where the total is unknown."""

    current: int
    """The epoch or the iteration."""
    total: int | None = None
    """How many there are, if that is known."""

    def __str__(self) -> str:
        return f"{self.current}" if self.total is None else f"{self.current}/{self.total}"


class Ram(NamedTuple):
    """Main memory in GiB: `"12.30/251.55G"`."""

    used: float
    """GiB in use."""
    total: float
    """GiB in all."""

    def __str__(self) -> str:
        return f"{_decimal(self.used)}/{write_size(self.total)}"


# The same expressions go into the JSON Schema, so they use only syntax that all regex dialects share.
_DECIMAL = r"([0-9]{1,15}(?:\.[0-9]+)?)"
_PROGRESS = re.compile(r"([0-9]{1,18})(?:/([0-9]{1,18}))?")
_SIZE = re.compile(rf"{_DECIMAL} ?GB?")
_RAM = re.compile(rf"{_DECIMAL}/{_DECIMAL} ?GB?")
_ETA = re.compile(r"(?:(-?[0-9]{1,8}) days?, )?([0-9]{1,6}):([0-5][0-9]):([0-5][0-9](?:\.[0-9]{1,6})?)")
_TWO_DIGITS = [f"{number:02}" for number in range(60)]
LONGEST_ETA = 99_999_999 * 86_400  # In seconds. `_ETA` allows 8 digits of days.


def _match_groups(pattern: re.Pattern[str], text: object, example: str) -> tuple[Any, ...]:
    match = pattern.fullmatch(text) if isinstance(text, str) else None
    if match is None:
        raise ValueError(f'should be a string such as "{example}"')
    return match.groups()


def read_progress(text: object) -> Progress:
    current, total = _match_groups(_PROGRESS, text, "3/90")
    return Progress(int(current), None if total is None else int(total))


def _read_progress_in_range(text: object) -> Progress:
    progress = read_progress(text)
    if progress.total is not None and progress.current > progress.total:
        raise ValueError("should not be past its total")
    return progress


def read_size(text: object) -> float:
    return float(_match_groups(_SIZE, text, "3.21G")[0])


def read_ram(text: object) -> Ram:
    return Ram(*map(float, _match_groups(_RAM, text, "12.30/251.55G")))


def read_eta_seconds(text: object) -> float:
    days, hours, minutes, seconds = _match_groups(_ETA, text, "3:47:12")
    return int(days or 0) * 86_400 + int(hours) * 3600 + int(minutes) * 60 + float(seconds)


def read_eta(text: object) -> timedelta:
    return timedelta(seconds=read_eta_seconds(text))


def write_progress(current: int, total: int | None) -> str:
    """`"3/90"`, or `"3"` if the total is unknown, or is below `current` and so was wrong."""
    return f"{current}" if total is None or current > total else f"{current}/{total}"


def write_eta(seconds: float) -> str:
    """The same text as `str(timedelta(seconds=round(seconds)))`, but faster."""
    whole = round(seconds) if seconds < LONGEST_ETA else LONGEST_ETA
    days = whole // 86_400
    time = f"{whole // 3600 % 24}:{_TWO_DIGITS[whole // 60 % 60]}:{_TWO_DIGITS[whole % 60]}"
    return f"{days} day{'s' * (days > 1)}, {time}" if days else time


def write_size(gib: float) -> str:
    return f"{_decimal(gib)}G"


@lru_cache(maxsize=1)  # The readings seldom change from one record to the next.
def write_memory(gpu: tuple[float, float], ram: tuple[float, float]) -> tuple[str, str, str]:
    """`gpu_mem`, `gpu_reserved` and `RAM`, from readings in GiB."""
    return f"{gpu[0]:.2f}G", f"{gpu[1]:.2f}G", f"{ram[0]:.2f}/{ram[1]:.2f}G"


def _decimal(number: float) -> str:
    """Two decimals, or as many more as it takes to read back the same number."""
    places = 2
    while float(text := f"{number:.{places}f}") != number and places < 340:
        places += 1
    return text


class _StringEncoded:
    """The pydantic annotations of a field that is a `python_type` in Python and a string in JSON."""

    def __init__(
        self,
        python_type: type,
        pattern: re.Pattern[str],
        read: Callable[[object], object],
        write: Callable[[Any], str] = str,
    ) -> None:
        def to_text(value: Any) -> Any:
            return write(value) if isinstance(value, python_type) else value

        # A size must be a string with its unit: other tools write MiB as a bare number.
        self.read = PlainValidator(read if python_type is float else lambda value: read(to_text(value)))
        self.write = PlainSerializer(to_text)
        self.schema = WithJsonSchema({"type": "string", "pattern": f"^{pattern.pattern}$"})


def _int_if_whole(value: object) -> object:
    """JSON has one kind of number, so `3.0` is an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**63 else value


_progress = _StringEncoded(Progress, _PROGRESS, _read_progress_in_range)
_size = _StringEncoded(float, _SIZE, read_size, write_size)
_ram = _StringEncoded(Ram, _RAM, read_ram)
_eta = _StringEncoded(timedelta, _ETA, read_eta)

ProgressField = Annotated[Progress, _progress.read, _progress.write, _progress.schema]
SizeField = Annotated[float, _size.read, _size.write, _size.schema]
RamField = Annotated[Ram, _ram.read, _ram.write, _ram.schema]
EtaField = Annotated[timedelta, _eta.read, _eta.write, _eta.schema]

Number = Annotated[float, Field(allow_inf_nan=False)]
NonNegative = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Percent = Annotated[float, Field(ge=0, le=100, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_int_if_whole)]

CountOrMean = int | Number  # For a key that users may also log themselves, as either.

FORMAT_VERSION = 1
Version = Annotated[int, Field(ge=1, le=FORMAT_VERSION), BeforeValidator(_int_if_whole)]
