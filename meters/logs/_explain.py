"""What `Log.explain` returns: how each file was read."""

import shlex
from collections.abc import Iterator
from typing import Any

from meters._display import Displayed, Grid
from meters.logs._analysis.contents import Contents, FileInfo
from meters.logs._decode.part import Part
from meters.logs._files.lines import Problem
from meters.logs._table.store import RecordStore, cell_values

_MAX_SHOWN = 60  # Columns or shapes of one file.
_MAX_EXAMPLE = 200
_MAX_KEYS, _MAX_PROBLEMS = 12, 5


class Explanation(Displayed, list[dict[str, Any]]):
    """A list of plain data, with an entry for each file, which prints as tables."""

    def _grids(self) -> list[Grid]:
        return [grid for file in self for grid in _grids_of(file)]


def explain(contents: Contents, problems: list[Problem]) -> Explanation:
    return Explanation(
        {
            "file": file.name,
            "format": file.format,
            "parts": [_as_data(part) for part in _parts(contents.store, number, file)],
            "problems": [{"line": line, "reason": why} for line, why, name in problems if name == file.name],
        }
        for number, file in enumerate(contents.files)
    )


def _parts(store: RecordStore, number: int, file: FileInfo) -> list[Part]:
    """Records that name their type are their own explanation: each type is one part."""
    by_type: dict[str, Part] = {}
    keys: dict[str, dict[str, None]] = {}
    for block in store.blocks if file.has_typed_records or not file.parts else ():
        if block.file == number:
            if block.kind not in by_type:
                first = {key: cell_values(cells)[0] for key, cells in block.columns.items()}
                by_type[block.kind] = Part(block.kind, 0, str(first)[:_MAX_EXAMPLE], {})
            part = by_type[block.kind]
            by_type[block.kind] = part._replace(rows=part.rows + len(block.order))
            keys.setdefault(block.kind, {}).update(dict.fromkeys(block.columns))
    typed = [
        part._replace(became={kind: [key for key in keys[kind] if key != "_type"]})
        for kind, part in by_type.items()
    ]
    return [*typed, *file.parts]


def _as_data(part: Part) -> dict[str, Any]:
    data = {"count" if key == "rows" else key: value for key, value in part._asdict().items()}
    return data | {"became": {kind: list(keys) for kind, keys in part.became.items()}}


def _grids_of(file: dict[str, Any]) -> Iterator[Grid]:
    head = [("log", file["file"]), ("format", file["format"] or "none was found")]
    head += [(f"line {each['line']:,}", each["reason"]) for each in file["problems"][:_MAX_PROBLEMS]]
    if more := file["problems"][_MAX_PROBLEMS:]:
        head.append(("", f"and {len(more):,} more lines that could not be read"))
    yield Grid(head)
    parts = sorted(
        file["parts"], key=lambda part: (not part["became"], 0 if part["became"] else -part["count"])
    )
    shown = parts[:_MAX_SHOWN]
    if not any(part["pattern"] or (part["became"] and " " in part["example"]) for part in shown):
        rows = [(each["name"], f"{each['count']:,}", each["example"][:30], _outcome(each)) for each in shown]
        yield from [Grid(rows, ("name", "count", "example", "became"))] if rows else []
    else:  # Lines are too long for a table's cells.
        yield from map(_grid_of_shape, shown)
    if len(parts) > _MAX_SHOWN:
        yield Grid([[f"and {len(parts) - _MAX_SHOWN:,} more, which the data and --json have"]])


def _grid_of_shape(part: dict[str, Any]) -> Grid:
    rows = [(f"{part['count']:,} of", part["name"]), ("example", part["example"]), ("became", _outcome(part))]
    return Grid(
        [*rows, ("to read it", f"--pattern {shlex.quote(part['pattern'])}")] if part["pattern"] else rows
    )


def _outcome(part: dict[str, Any]) -> str:
    if not part["became"]:
        return f"not read: {part['reason']}" if part["reason"] else "not read"
    return "; ".join(
        f"{kind} {', '.join(keys[:_MAX_KEYS])}{', ...' * (len(keys) > _MAX_KEYS)}".rstrip()
        for kind, keys in part["became"].items()
    )
