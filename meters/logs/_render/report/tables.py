"""The report's tables of results: by setting, by run, and of the tests."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from meters._display import display_text, seconds
from meters.logs._analysis.best import val_sets
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.groups import GroupResult
from meters.logs._analysis.ranking import BestKind
from meters.logs._analysis.run_entry import best_value
from meters.logs._render.report.cells import (
    EMPTY,
    Cell,
    Cells,
    Sheet,
    distinct_format,
    number,
    setting,
    sheet,
    spread_text,
)
from meters.logs._render.report.class_scores import CLASS_SCORE
from meters.logs._render.report.comparison import Comparison, members
from meters.logs._render.report.headline import reasons_text
from meters.logs._render.report.measures import LAST_LOSS, last_loss
from meters.schemas._records import is_measurement

_STAR = "★"
_VERDICTS = ("best", "inconclusive", "worse")


def result_sheets(comparisons: Sequence[Comparison]) -> Iterator[tuple[BestKind, Sheet]]:
    for comparison in comparisons:
        for kind, results in comparison.results_by_kind().items():
            text = distinct_format(each.mean for each in results)
            rows = [
                (
                    comparison.group_number(each),
                    _result_cells(each, text(each.mean)) | _group_settings(each, comparison),
                )
                for each in results
            ]
            if kind is not None:
                yield kind, sheet(rows)


def _group_settings(result: GroupResult, comparison: Comparison) -> Cells:
    """Unless the group's name says them all."""
    config = comparison.entries[comparison.number[members(result)[0]]].config
    keys = () if comparison.spells_settings else comparison.grouped_by
    return {(key, "setting"): setting(config, key) for key in keys}


def _result_cells(result: GroupResult, mean_text: str) -> Cells:
    cells = {
        ("verdict", ""): _verdict(result),
        ("mean", "number"): number(result.mean, mean_text),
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


def run_sheet(runs: Sequence[Contents], main: Comparison, others: Sequence[Comparison]) -> Sheet:
    """`others` compare the same runs by their other val sets."""
    rows: dict[str, Cells] = {each.name: {("place", "number"): EMPTY} for each in main.in_order()}
    for name, place in _places(main):
        rows[name]["place", "number"] = place
    for comparison in (main, *(each for each in others if len(each.rankings) == 1)):
        for name, cells in _bests(comparison):
            rows[name] |= cells
    numbered = ((main.number[name], cells) for name, cells in rows.items())
    return sheet([(index, cells | _run_cells(runs[index], index, main)) for index, cells in numbered])


def _places(comparison: Comparison) -> Iterator[tuple[str, Cell]]:
    for kind_number, ranking in enumerate(comparison.rankings):
        sharing, has_a_winner = Counter(ranking.places.values()), comparison.has_a_winner(ranking)
        for name, place in ranking.places.items() if ranking.winners else ():
            is_winner = place == 1 and has_a_winner
            text = f"{_STAR} " * is_winner + str(place) + ", tied" * (sharing[place] > 1)
            # Sorting keeps the kinds apart.
            yield name, Cell(text, kind_number * len(comparison.entries) + place, "best" * is_winner)


def _bests(comparison: Comparison) -> Iterator[tuple[str, Cells]]:
    """One kind names its column. Several share one, since most of their own would be empty."""
    for ranking in comparison.rankings:
        text, label = distinct_format(map(best_value, ranking.runs)), ranking.kind.label
        for run in ranking.runs:
            cell = number(best_value(run), text(best_value(run)))
            if len(comparison.rankings) == 1:
                yield run.name, {(f"best {label}", "number"): cell}
            else:
                yield run.name, {("best", "number"): cell, ("measure", ""): Cell(label)}


def _run_cells(run: Contents, index: int, comparison: Comparison) -> Cells:
    name, _, best, config, figures, *_ = comparison.entries[index]
    result, elapsed = comparison.result_of.get(name), figures["elapsed"]
    short_name = comparison.group_name(result) if result and not comparison.spells_settings else None
    return {
        ("its setting", ""): Cell(short_name) if short_name else EMPTY,
        ("its setting is", ""): _verdict(result) if result and name not in result.left_out else EMPTY,
        ("best epoch", "number"): number(best and best["epoch"]),
        ("best step", "number"): number(best["step"] if best and best["epoch"] is None else None),
        (LAST_LOSS, "number"): number(last_loss(run)),
        **{(key, "setting"): setting(config, key) for key in comparison.differing},
        ("last epoch", "number"): number(figures["epoch"]),
        ("last step", "number"): number(figures["step"]),
        ("time", "number"): EMPTY if elapsed is None else number(elapsed, _duration(elapsed)),
        ("samples/s", "number"): number(figures["samples_per_sec"]),
        ("samples/s on one rank", "number"): number(figures.get("rank_samples_per_sec")),
    }


def _duration(value: float) -> str:
    return str(timedelta(seconds=round(value))) if 60 <= value < 1e12 else seconds(value)


def test_sheet(runs: Sequence[tuple[int, Contents]]) -> Sheet:
    return sheet([(index, cells) for index, run in runs for cells in _test_cells(run)])


def _test_cells(run: Contents) -> Iterator[Cells]:
    """Each test set's last pass."""
    table = run.table("test_epoch")
    for name, rows in val_sets(table, run.restarts.current[table.order]).items():
        values = table.record_at(int(rows[-1])).items()
        yield {("test set", ""): EMPTY if name is None else Cell(display_text(name))} | {
            (key, "number"): number(value)
            for key, value in values
            if type(value) in (int, float) and _is_test_result(key)
        }


def _is_test_result(key: str) -> bool:
    return is_measurement(key) and key != "epochs_done" and not CLASS_SCORE.fullmatch(key)
