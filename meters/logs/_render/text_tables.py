"""The table of runs as text, CSV, Markdown, LaTeX or JSON, with names and settings escaped."""

import csv
import io
import json
import re
from collections.abc import Callable
from typing import Any

from meters._display import Grid, as_text, display_text
from meters.logs._analysis.run_table import Rows, RunTable
from meters.logs._render.export import escape_formula

_LATEX = {char: f"\\{char}" for char in "&%$#_{}"} | {char: f"{{{char}}}" for char in "[]*"}
_LATEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}


def grid(rows: Rows) -> Grid:
    return Grid([list(row.values()) for row in rows], list(rows[0]))


def as_csv(rows: Rows) -> str:
    file = io.StringIO()
    cells = (rows[0], *(row.values() for row in rows))
    csv.writer(file, lineterminator="\n").writerows([_in_csv(cell) for cell in row] for row in cells)
    return file.getvalue().removesuffix("\n")


def as_markdown(table: RunTable) -> str:
    # An underscore inside a word isn't emphasis, and needs no escape.
    header, *body = _escaped(
        table.shown,
        lambda text: re.sub(r"[\\`*\[\]<>|&$~!@]|(?<![^\W_])_|_(?![^\W_])|(?<=:)/", r"\\\g<0>", text),
    )
    rule = ["--:" if _is_numeric(table.rows, key) else "---" for key in table.shown[0]]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *body))


def as_latex(table: RunTable) -> str:
    header, *body = (
        " & ".join(cells) + r" \\"
        for cells in _escaped(table.shown, lambda text: text.translate(str.maketrans(_LATEX)))
    )
    columns = "".join("r" if _is_numeric(table.rows, key) else "l" for key in table.shown[0])
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", header, r"\hline", *body, r"\hline", r"\end{tabular}"]
    )


FORMATS: dict[str, Callable[[RunTable], str]] = {
    "table": lambda table: as_text(grid(table.shown)),
    "csv": lambda table: as_csv(table.rows),
    "markdown": as_markdown,
    "latex": as_latex,
    "json": lambda table: json.dumps(table.rows),
}


def _escaped(rows: Rows, escape: Callable[[str], str]) -> list[list[str]]:
    return [
        [escape(display_text(cell)) for cell in row] for row in (rows[0], *(row.values() for row in rows))
    ]


def _in_csv(cell: Any) -> Any:
    return escape_formula(display_text(cell)) if isinstance(cell, str) else cell


def _is_numeric(rows: Rows, key: str) -> bool:
    return all(row[key] is None or type(row[key]) in (int, float) for row in rows)
