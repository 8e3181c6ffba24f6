"""What happened, in sentences. They claim no more than the verdicts and the rankings show."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from meters._display import display_text
from meters.logs._analysis.groups import GroupResult
from meters.logs._analysis.ranking import BestKind, Ranking
from meters.logs._analysis.run_entry import FINISHED, best_value
from meters.logs._render.report.comparison import Comparison, members

_MAX_NAMED = 4


class Statement(NamedTuple):
    subject: str  # Shown in bold. The claim goes on from it.
    claim: str
    caveats: Sequence[str] = ()


def statements(comparison: Comparison) -> Iterator[Statement]:
    """One for each kind of result that several runs have."""
    by_kind = comparison.results_by_kind()
    if (kinds := len(comparison.rankings)) > 1:
        claim = ", so no run is the best of all."
        yield Statement(
            f"These runs measure {kinds} different things", claim, ["Each measure is ranked apart."]
        )
    for ranking in comparison.rankings:
        name_of_kind = _as_named_in(by_kind, ranking, comparison)
        results = [each for each in by_kind.get(name_of_kind, ()) if each.counted]
        if name_of_kind and (len(results) > 1 or (results and len(results[0].counted) > 1)):
            yield _of_settings(name_of_kind, results, ranking, comparison)
        elif comparison.has_a_winner(ranking):
            yield _of_runs(ranking)


def remarks(comparison: Comparison) -> Iterator[str]:
    """What the statements leave out."""
    entries, rankings = comparison.entries, comparison.rankings
    mixed = [each.kind.label for each in rankings if each.winners and not comparison.has_a_winner(each)]
    if mixed:
        yield (
            f"Runs of different tools report {_listed(mixed)}. The table orders them, but names no winner: "
            "the logs don't say that they were scored on the same data."
        )
    alone = sum(len(each.places) == 1 for each in rankings)
    if alone:
        yield f"{_runs(alone)} no finished rival with the same measure, so no place."
    if without := len(entries) - len(comparison.kinds):
        yield f"{_runs(without)} no val result."
    if any(each.status == "running" for each in entries):
        yield (
            "A run that is still going isn't ranked. Logs that were just copied can look so: "
            "if all runs are over, make the report with --stale 0."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def reasons_text(result: GroupResult) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in Counter(result.left_out.values()).items())


def _as_named_in(
    by_kind: dict[BestKind | None, list[GroupResult]], ranking: Ranking, comparison: Comparison
) -> BestKind | None:
    """Only runs with a config are grouped, and among those alone the same kind may have another label."""
    grouped = (comparison.result_of.get(name) for name in ranking.places)
    return next((each.kind for each in grouped if each and each.kind in by_kind), None)


def _of_settings(
    kind: BestKind, results: list[GroupResult], ranking: Ranking, comparison: Comparison
) -> Statement:
    bests = [each for each in results if each.verdict == "best"] or results
    first, others, label_of = bests[0], results[len(bests) :], comparison.group_name
    if len(results) == 1:
        subject = f"{kind.label} is {_mean_text(first)}"
        claim = f" over {_runs_of(first)}" + (
            f" with {label_of(first)}." if first.label else " of one setting."
        )
    elif len(bests) > 1:
        subject = _listed(list(map(label_of, bests)))
        claim = f" tie for the {_extreme(kind)} mean {kind.label}, {display_text(first.mean)}."
    else:
        is_clear = all(each.verdict == "worse" for each in others)
        subject = label_of(first)
        claim = f" is best: {kind.label} " if is_clear else f" has the {_extreme(kind)} mean {kind.label}, "
        claim += f"{_mean_text(first)} over {_runs_of(first)}."
    caveats = list(_against(others, len(bests), label_of))
    caveats += [
        f"Of the {len(members(each))} runs with {label_of(each)}, {len(each.left_out)} "
        f"{'is' if len(each.left_out) == 1 else 'are'} left out of its mean: {reasons_text(each)}."
        for each in bests[:_MAX_NAMED]
        if each.left_out
    ]
    if ungrouped := sum(name not in comparison.result_of for name in ranking.places):
        caveats.append(f"{_runs(ungrouped)} this measure too, but no settings to be grouped by.")
    return Statement(subject, claim, caveats)


def _against(others: list[GroupResult], bests: int, label_of: Callable[[GroupResult], str]) -> Iterator[str]:
    unclear = [label_of(each) for each in others if each.verdict != "worse"]
    if unclear:
        yield f"These runs can't tell {'it' if bests == 1 else 'them'} from {_listed(unclear, 'or')}."
    if worse := len(others) - len(unclear):
        which = "1 other setting is" if worse == 1 else f"{worse} other settings are"
        everyone = "The other setting is" if worse == 1 else f"The other {worse} settings are"
        yield f"{which if unclear else everyone} worse, with 95% confidence."


def _of_runs(ranking: Ranking) -> Statement:
    kind, winners = ranking.kind, ranking.winners
    value = best_value(winners[0])
    claim = (
        f" {'tie for' if winners[1:] else 'has'} the {_extreme(kind)} {kind.label}, {display_text(value)}, "
    )
    claim += f"of the {len(ranking.places)} finished runs that report it."
    caveats = [] if winners[1:] else ["Single runs can't show whether the gap is more than chance."]
    if not all(run.config for run in ranking.runs):
        caveats.append("The logs don't say whether they were scored on the same data.")
    ahead = [
        f"{display_text(run.name)} ({run.status}, {display_text(best_value(run))})"
        for run in ranking.runs
        if run.status not in FINISHED and kind.cost(best_value(run)) < kind.cost(value)
    ]
    if ahead:
        caveats.append(f"{_listed(ahead)} did better, but didn't finish.")
    return Statement(_listed([display_text(run.name) for run in winners]), claim, caveats)


def _mean_text(result: GroupResult) -> str:
    return display_text(result.mean) + ("" if result.std is None else f" ± {spread_text(result.std)}")


def spread_text(value: float) -> str:
    """Two digits: a spread from a few runs has no more."""
    return display_text(float(f"{value:.2g}"))


def _runs_of(result: GroupResult) -> str:
    return counted(len(result.counted), "run")


def _runs(count: int) -> str:
    return f"{counted(count, 'run')} {'has' if count == 1 else 'have'}"


def _extreme(kind: BestKind) -> str:
    return "lowest" if kind.is_lower_better else "highest"


def _listed(names: list[str], conjunction: str = "and") -> str:
    """A setting's label may have commas of its own."""
    if len(names) > _MAX_NAMED:
        names = [*names[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 1} more"]
    if len(names) == 1:
        return names[0]
    comma = ";" if any("," in name for name in names) else ","
    return f"{f'{comma} '.join(names[:-1])}{';' * (comma == ';')} {conjunction} {names[-1]}"
