"""The report's tables of settings' results, runs, step times and test results."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

import numpy as np

from meters._display import display_text, seconds
from meters._health.resources.spans import steps_covered
from meters.logs._analysis.best import val_sets
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.groups import GroupResult
from meters.logs._analysis.ranking import BestKind
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.summary import step_times, timed_table
from meters.logs._render.report.cells import EMPTY, Cell, Sheet, number, setting, sheet
from meters.logs._render.report.class_scores import CLASS_SCORE
from meters.logs._render.report.comparison import Comparison, members
from meters.logs._render.report.headline import reasons_text, spread_text
from meters.schemas._records import is_measurement

Cells = dict[tuple[str, str], Cell]

_STAR = "★"
_VERDICTS = ("best", "inconclusive", "worse")


def result_sheets(comparison: Comparison) -> Iterator[tuple[BestKind, Sheet]]:
    for kind, results in comparison.results_by_kind().items():
        if kind is not None:
            rows = [
                (comparison.group_number(each), _result_cells(each) | _group_settings(each, comparison))
                for each in results
            ]
            yield kind, sheet(rows)


def _group_settings(result: GroupResult, comparison: Comparison) -> Cells:
    """Unless the group's name says them all."""
    config = comparison.entries[comparison.number[members(result)[0]]].config
    keys = () if comparison.spells_settings else comparison.grouped_by
    return {(key, "setting"): setting(config, key) for key in keys}


def _result_cells(result: GroupResult) -> Cells:
    cells = {
        ("verdict", ""): _verdict(result),
        ("mean", "number"): number(result.mean),
        ("std", "number"): EMPTY if result.std is None else number(result.std, spread_text(result.std)),
        ("runs", "number"): number(len(result.counted)),
    }
    interval = EMPTY
    if result.interval and result.kind:
        low, high = sorted(map(result.kind.cost, result.interval))
        interval = Cell(f"{low:.3g} to {high:.3g}", low)
    left_out = Cell(reasons_text(result), len(result.left_out), "warning") if result.left_out else EMPTY
    return cells | {("behind the best by", "number"): interval, ("left out", ""): left_out}


def _verdict(result: GroupResult | None) -> Cell:
    if result is None or result.verdict is None:
        return EMPTY
    text = f"{_STAR} best{', tied' * result.is_tied}" if result.verdict == "best" else result.verdict
    return Cell(text, _VERDICTS.index(result.verdict), result.verdict)


def run_sheet(comparison: Comparison) -> Sheet:
    places = {
        name: cell for number in range(len(comparison.rankings)) for name, cell in _places(comparison, number)
    }
    return sheet(
        [
            (comparison.number[each.name], _run_cells(each, places.get(each.name, EMPTY), comparison))
            for each in comparison.in_order()
        ]
    )


def _places(comparison: Comparison, kind_number: int) -> Iterator[tuple[str, Cell]]:
    ranking = comparison.rankings[kind_number]
    sharing = Counter(ranking.places.values())
    for name, place in ranking.places.items() if ranking.winners else ():
        # In a sweep, the star goes to the best setting. The first run may only be its luckiest seed.
        is_winner = place == 1 and name not in comparison.result_of and comparison.has_a_winner(ranking)
        text = f"{_STAR} " * is_winner + str(place) + ", tied" * (sharing[place] > 1)
        # Sorting keeps the kinds apart.
        yield name, Cell(text, kind_number * len(comparison.entries) + place, "best" * is_winner)


def _run_cells(run: RunEntry, place: Cell, comparison: Comparison) -> Cells:
    figures, kind, result = run.figures, comparison.kinds.get(run.name), comparison.result_of.get(run.name)
    cells = {("place", "number"): place}
    if len(comparison.rankings) == 1:
        cells[f"best {comparison.rankings[0].kind.label}", "number"] = number(figures["best"])
    else:
        cells["best", "number"] = number(figures["best"])
        cells["measure", ""] = Cell(kind.label) if kind else EMPTY
    is_counted = result is not None and run.name not in result.left_out
    cells["its setting", ""] = (
        Cell(comparison.group_name(result)) if result and not comparison.spells_settings else EMPTY
    )
    cells["its setting is", ""] = _verdict(result) if is_counted else EMPTY
    elapsed = figures["elapsed"]
    cells |= {
        ("best epoch", "number"): number(figures["best_epoch"]),
        ("best step", "number"): number(run.best["step"] if run.best and run.best["epoch"] is None else None),
    }
    cells |= {(key, "setting"): setting(run.config, key) for key in comparison.differing}
    return cells | {
        ("last epoch", "number"): number(figures["epoch"]),
        ("last step", "number"): number(figures["step"]),
        ("time", "number"): EMPTY if elapsed is None else number(elapsed, _duration(elapsed)),
        ("samples/s", "number"): number(figures["samples_per_sec"]),
        ("samples/s on one rank", "number"): number(figures.get("rank_samples_per_sec")),
    }


def _duration(value: float) -> str:
    return str(timedelta(seconds=round(value))) if 60 <= value < 1e12 else seconds(value)


def time_sheet(runs: Sequence[tuple[int, Contents]]) -> Sheet:
    rows = [(index, cells) for index, run in runs if (cells := _time_cells(run))]
    return sheet(rows)


def _time_cells(run: Contents) -> Cells:
    """Means, weighted as the summary's `data_share` is. Empty if the log doesn't split its steps."""
    table = timed_table(run, "train")
    sections = [key for key in table.keys if key.startswith("dt_") and key not in ("dt_data", "dt_net")]
    dt, data = step_times(table), table.numbers("dt_data")
    rows = run.restarts.in_last_run[table.order] & (dt >= 0)
    has_data = bool((rows & (data >= 0)).any())
    rows &= (data >= 0) | (not has_data)
    if not rows.any() or not (has_data or sections):
        return {}
    parts = {"waiting for data": data, "working": dt - data} if has_data else {}
    # A section that didn't run in a record's span has no value there.
    parts |= {f"in {key[3:]}": np.nan_to_num(table.numbers(key)) for key in sections}
    with np.errstate(all="ignore"):
        steps = steps_covered(*(table.numbers(key)[rows] for key in ("epoch", "iter", "step")))
        step, *means = (float((each[rows] * steps).sum() / steps.sum()) for each in (dt, *parts.values()))
    if not 0 < step < np.inf:
        return {}
    return {("a step", "number"): number(step, seconds(step))} | {
        (name, "number"): Cell(f"{seconds(mean)} · {mean / step:.0%}", mean / step, share=min(mean / step, 1))
        for name, mean in zip(parts, means, strict=True)
        if 0 <= mean < np.inf
    }


def test_sheet(runs: Sequence[tuple[int, Contents]]) -> Sheet:
    return sheet([(index, cells) for index, run in runs for cells in _test_cells(run)])


def _test_cells(run: Contents) -> Iterator[Cells]:
    """Each test set's last pass. Where a log has no val passes, repeated tests are its val curve instead."""
    table = run.table("test_epoch")
    for name, rows in val_sets(table, run.restarts.current[table.order]).items():
        if len(rows) == 1 or "val_epoch" in run.store.counts:
            values = table.record_at(int(rows[-1])).items()
            yield {("test set", ""): EMPTY if name is None else Cell(display_text(name))} | {
                (key, "number"): number(value)
                for key, value in values
                if type(value) in (int, float) and _is_test_result(key)
            }


def _is_test_result(key: str) -> bool:
    return is_measurement(key) and key != "epochs_done" and not CLASS_SCORE.fullmatch(key)
