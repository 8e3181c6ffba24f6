"""The table of runs: a row for each run, or for each group of runs.

Columns that came after the first release follow the others, so that those keep their positions.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from meters._display import setting_text
from meters.logs._analysis.groups import GroupBy, group_results
from meters.logs._analysis.ranking import TELLING_FIELDS, BestKind, rankings
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.settings import differing_keys
from meters.logs._table.frames import cell_text

Rows = list[dict[str, Any]]

_RANK_RATE = "rank_samples_per_sec"  # A column only where a run has it.

# Fixed pandas dtypes, so that they don't depend on which values are missing.
_DTYPES = dict.fromkeys(("epoch", "step", "best_epoch"), "Int64")
_DTYPES |= dict.fromkeys(
    ("best", "elapsed", "samples_per_sec", _RANK_RATE, "best_mean", "best_std"), "float64"
)


class RunTable(NamedTuple):
    rows: Rows  # For programs.
    shown: Rows  # For people: settings are exact text, and a tie is named beside the place or verdict.
    dtypes: dict[str, str]


def run_table(entries: Sequence[RunEntry]) -> RunTable:
    keys = differing_keys([each.config for each in entries if each.config])
    has_rank_rate = any(each.figures.get(_RANK_RATE) for each in entries)
    every = rankings(entries)
    kinds = {run.name: ranking.kind for ranking in every for run in ranking.runs}
    # A run that has nothing to be compared with isn't first.
    places = {name: place for each in every if each.winners for name, place in each.places.items()}
    sharing = Counter((kinds[name], place) for name, place in places.items())
    fields, rows, shown = _telling(kinds.values()), [], []
    for each in entries:
        figures = {"run": each.name, "status": each.status}
        figures |= {key: x for key, x in each.figures.items() if key != _RANK_RATE or has_rank_rate}
        settings = {f"config/{key}": each.config.get(key) for key in keys}
        place, kind = places.get(each.name), _kind_cells(kinds.get(each.name), fields)
        is_tied = place is not None and sharing[kinds[each.name], place] > 1
        rows.append(figures | _as_data(settings) | kind | {"place": place, "tied": is_tied})
        shown.append(figures | _as_text(settings) | kind | {"place": _with_tie(place, is_tied)})
    return RunTable(rows, shown, _dtypes(rows) | {"place": "Int64"})


def group_table(entries: Sequence[RunEntry], group: GroupBy) -> RunTable:
    results, rows, shown = group_results(entries, group), [], []
    usual = next((each.kind for each in rankings(entries)), None)
    fields = _telling(each.kind for each in results if each.kind)
    for each in results:
        measured = each.kind or usual
        figures = {
            "n": len(each.counted),
            "best_key": measured and measured.key,
            "best_mean": each.mean,
            "best_std": each.std,
            "left_out": len(each.left_out),
        }
        settings = {
            f"config/{name}" if name in figures | _DTYPES else name: x for name, x in each.values.items()
        }
        kind = _kind_cells(each.kind, fields)
        added = _beside(settings, kind | {"verdict": each.verdict, "tied": each.is_tied})
        rows.append(_as_data(settings) | figures | added)
        added = _beside(settings, kind | {"verdict": _with_tie(each.verdict, each.is_tied)})
        shown.append(_as_text(settings) | figures | added)
    return RunTable(rows, shown, _dtypes(rows))


def _telling(kinds: Iterable[BestKind]) -> list[str]:
    needed = {field for kind in kinds for field in kind.telling}
    return [field for field in TELLING_FIELDS if field in needed]


def _kind_cells(kind: BestKind | None, fields: Sequence[str]) -> dict[str, Any]:
    return {field: kind and getattr(kind, field) for field in fields}


def _beside(settings: Collection[str], cells: dict[str, Any]) -> dict[str, Any]:
    """A setting keeps its name, and our column of that name gets an underscore."""

    def unused(name: str) -> str:
        return unused(f"{name}_") if name in settings else name

    return {unused(name): x for name, x in cells.items()}


def _with_tie(value: object, is_tied: bool) -> object:
    return f"{value} (tie)" if is_tied else value


def _as_data(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: cell_text(x) if isinstance(x, list | dict) else x for key, x in settings.items()}


def _as_text(settings: dict[str, Any]) -> dict[str, Any]:
    return {key: setting_text(x) for key, x in settings.items()}


def _dtypes(rows: Rows) -> dict[str, str]:
    """Beside a gap or a float, pandas would round a whole number such as a 64-bit seed."""

    def would_round(key: str) -> bool:
        cells = [row[key] for row in rows]
        return any(type(x) is int and abs(x) > 2**53 for x in cells) and any(
            type(x) is not int for x in cells
        )

    exact = dict.fromkeys(filter(would_round, rows[0]), "object")
    return exact | {key: dtype for key, dtype in _DTYPES.items() if key in rows[0]}
