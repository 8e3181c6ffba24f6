"""One row of a file. Formats are told from a sample of these, before the rows become columns."""

from collections.abc import Callable
from typing import Any, NamedTuple

OnProblem = Callable[[int, str], object]  # Called with the number of an unreadable line, and the reason.


class Item(NamedTuple):
    """One unit of a file: a dict on a line, a CSV row, or one step's scalars.

    A line of plain text has `text`, and empty `data`.
    """

    line: int
    data: dict[str, Any]
    text: str = ""
    tagged: bool = False  # The dict follows `json_stats:`.
    alone: bool = True  # No other text precedes the dict on its line.
