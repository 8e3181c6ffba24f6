"""Results as tables, for a terminal and for Jupyter. Both escape the text that comes from a log."""

import json
import re
from collections.abc import Sequence
from html import escape
from typing import NamedTuple, Protocol

# Text that would pass for another setting: a number, a constant, a list, quoted text, or nothing at all.
_AMBIGUOUS = re.compile(r"""(?i)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|true|false|none|null|-|[\[{"' ].*|.* |""")


class Grid(NamedTuple):
    rows: Sequence[Sequence[object]]
    header: Sequence[str] = ()


class Displayed:
    """A result that prints as the tables of `_grids`: text in a terminal, and HTML in Jupyter."""

    def _grids(self) -> list[Grid]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n\n".join(map(as_text, self._grids()))

    def _repr_pretty_(self, printer: "_Printer", cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        return "".join(map(as_html, self._grids()))


class _Printer(Protocol):
    def text(self, text: str) -> None: ...


def display_text(value: object) -> str:
    """Format a value for display. Control characters are escaped, so that a terminal won't act on them."""
    if value is None:
        return "-"
    text = f"{value:,.0f}" if isinstance(value, float) and 1e4 <= abs(value) < 1e15 else None
    text = text or (f"{value:.4g}" if isinstance(value, float) else str(value))
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def setting_text(value: object) -> str:
    """A setting, exactly: different values give different text. Control characters are escaped."""
    if isinstance(value, str):
        if value.isprintable() and not _AMBIGUOUS.fullmatch(value):
            return value
        return display_text('"' + value.replace("\\", "\\\\").replace('"', '\\"') + '"')
    if isinstance(value, list | dict):
        return display_text(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str))
    return display_text(None if value is None else str(value))


def seconds(value: float | None) -> str:
    if value is None:
        return "-"
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "us")
    return f"{display_text(float(value * scale))} {unit}"


def as_text(grid: Grid) -> str:
    rows = [[display_text(cell) for cell in row] for row in (grid.header, *grid.rows) if row]
    widths = [min(max(map(len, column)), 60) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def as_html(grid: Grid) -> str:
    def row(cells: Sequence[object], tag: str) -> str:
        inner = "".join(
            f'<{tag} style="text-align:left">{escape(display_text(cell))}</{tag}>' for cell in cells
        )
        return f"<tr>{inner}</tr>" if cells else ""

    # The classes keep MathJax from reading a key's dollar signs as TeX.
    body = row(grid.header, "th") + "".join(row(cells, "td") for cells in grid.rows)
    return f'<table class="tex2jax_ignore mathjax_ignore">{body}</table>'
