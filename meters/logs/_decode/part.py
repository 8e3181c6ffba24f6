"""What `explain` tells of one column or line shape of a file."""

from typing import NamedTuple


class Part(NamedTuple):
    name: str  # The column's name, or the line's shape.
    rows: int
    example: str
    became: dict[str, list[str]]  # By record type, its keys there. Empty if it wasn't read.
    reason: str | None = None  # Why it wasn't read.
    pattern: str | None = None  # One that would read it.
