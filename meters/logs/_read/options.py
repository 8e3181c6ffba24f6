"""What a caller can say about how files are read."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from meters.logs._files.byte_reader import OnRead

Pattern = str | re.Pattern[str] | Iterable[str | re.Pattern[str]]
Patterns = tuple[re.Pattern[str], ...]

_EXAMPLE = r"it (?P<step>\d+) L=(?P<loss>\S+)"


class ReadOptions(NamedTuple):
    on_read: OnRead | None = None
    patterns: Patterns = ()  # If there are any, they replace all guessing.


DEFAULT_OPTIONS = ReadOptions()


def checked_patterns(pattern: Pattern | None) -> Patterns:
    if pattern is None:
        return ()
    is_list = isinstance(pattern, Iterable) and not isinstance(pattern, str | bytes)
    patterns = tuple(map(_compiled, pattern if is_list else [pattern]))  # type: ignore[arg-type]
    if not patterns:
        raise ValueError("pattern is an empty list; to have the format guessed, leave it out")
    return patterns


def _compiled(pattern: object) -> re.Pattern[str]:
    text = pattern.pattern if isinstance(pattern, re.Pattern) else pattern
    if not isinstance(text, str):
        raise TypeError(f"pattern must be a regular expression for text, or a list of them, not {pattern!r}")
    try:
        compiled = pattern if isinstance(pattern, re.Pattern) else re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"the pattern '{text}' doesn't compile: {error}") from None
    if not compiled.groupindex:
        raise ValueError(f"the pattern '{text}' has no named group; name each value, as in '{_EXAMPLE}'")
    return compiled
