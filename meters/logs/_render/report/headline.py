"""What happened, in sentences. They claim no more than the verdicts and the rankings show."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from meters._display import display_text
from meters.logs._analysis.groups import GroupResult
from meters.logs._analysis.ranking import BestKind, Ranking
from meters.logs._analysis.run_entry import FINISHED, RunEntry, best_value
from meters.logs._render.report.cells import distinct_format, spread_text
from meters.logs._render.report.comparison import Comparison, members

_MAX_NAMED = 4


class Statement(NamedTuple):
    subject: str  # Shown in bold. The claim goes on from it.
    claim: str
    caveats: Sequence[str] = ()


def statements(main: Comparison, others: Sequence[Comparison]) -> Iterator[Statement]:
    """One for each kind of result that several runs have."""
    if (kinds := len(main.rankings)) > 1:
        subject = f"These runs measure {kinds} different things"
        yield Statement(subject, ", so no run is the best of all.", ["Each measure is ranked apart."])
    for comparison in (main, *others):
        for ranking in comparison.rankings:
            if results := comparison.results_for(ranking):
                yield _SweepStatement(results, ranking, comparison).statement()
            elif comparison.has_a_winner(ranking):
                yield _of_runs(ranking)


def remarks(comparison: Comparison, by_tests: int) -> Iterator[str]:
    """What the statements leave out. `by_tests` runs have their best from several test passes."""
    entries, rankings = comparison.entries, comparison.rankings
    if mixed := [
        each.kind.label for each in rankings if each.winners and not comparison.is_of_one_tool(each)
    ]:
        yield (
            f"Runs of different tools report {_listed(mixed)}. The table orders them, but names no winner: "
            "the logs don't say that they were scored on the same data."
        )
    if alone := sum(len(each.places) == 1 for each in rankings):
        yield f"{_runs_have(alone)} no finished rival with the same measure, so no place."
    if without := len(entries) - len(comparison.kinds):
        yield f"{_runs_have(without)} no val result."
    if by_tests:
        yield f"{_runs_have(by_tests)} no val passes, so the best test pass counts, which flatters."
    if any(each.status == "running" for each in entries):
        yield (
            "A run that is still going isn't ranked. Logs that were just copied can look so: "
            "if all runs are over, make the report with --stale 0."
        )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def reasons_text(result: GroupResult) -> str:
    return ", ".join(f"{count} {reason}" for reason, count in Counter(result.left_out.values()).items())


class _SweepStatement:
    """Of the settings of one kind of result, which come best first."""

    def __init__(self, results: list[GroupResult], ranking: Ranking, comparison: Comparison) -> None:
        self._ranking, self._comparison, self._name = ranking, comparison, comparison.group_name
        with_mean = [each for each in results if each.counted]
        self._bests = [each for each in with_mean if each.verdict == "best"] or with_mean
        self._behind, self._without_mean = with_mean[len(self._bests) :], results[len(with_mean) :]
        self._format = distinct_format(each.mean for each in with_mean)
        # Reruns with one seed agree exactly, so their interval has no width.
        self._lacks_spread = (
            bool(self._behind)
            and all(not each.std for each in with_mean)
            and any(each.std == 0 for each in with_mean)
        )

    def statement(self) -> Statement:
        return Statement(*self._claim(), [*self._against_others(), *self._left_out()])

    def _claim(self) -> tuple[str, str]:
        first, kind = self._bests[0], self._ranking.kind
        mean = self._format(first.mean)
        if len(self._bests) > 1:
            return _listed(
                map(self._name, self._bests)
            ), f" tie for the {_extreme(kind)} mean {kind.label}, {mean}."
        mean += "" if first.std is None else f" ± {spread_text(first.std)}"
        runs = f"over {counted(len(first.counted), 'run')}"
        if not self._behind:
            setting = f"with {self._name(first)}" if first.values else "of one setting"
            return f"{kind.label} is {mean}", f" {runs} {setting}."
        has_doubts = self._without_mean or first.left_out or self._lacks_spread or self._ungrouped_ahead()
        if has_doubts or any(each.verdict != "worse" for each in self._behind):
            return self._name(first), f" has the {_extreme(kind)} mean {kind.label}, {mean} {runs}."
        return self._name(first), f" is best: {kind.label} {mean} {runs}."

    def _against_others(self) -> Iterator[str]:
        if self._lacks_spread:
            yield "Each setting's runs agree exactly, as reruns with one seed do, so they can't show chance."
            return
        if unclear := [self._name(each) for each in self._behind if each.verdict != "worse"]:
            best = "them" if self._bests[1:] else "it"
            yield f"These runs can't tell {best} from {_listed(unclear, 'or')}."
        if worse := len(self._behind) - len(unclear):
            some = f"Of the other settings, {worse} {'is' if worse == 1 else 'are'}"
            every = "The other setting is" if worse == 1 else f"The other {worse} settings are"
            yield f"{some if unclear or self._without_mean else every} worse, with 95% confidence."

    def _left_out(self) -> Iterator[str]:
        for each in filter(lambda best: best.left_out, self._bests[:_MAX_NAMED]):
            count = f"{len(each.left_out)} {'is' if len(each.left_out) == 1 else 'are'}"
            runs = f"{len(members(each))} runs with {self._name(each)}"
            yield f"Of the {runs}, {count} left out of its mean: {reasons_text(each)}."
        if self._without_mean:
            failed = (f"{self._name(each)} ({reasons_text(each)})" for each in self._without_mean)
            yield f"There is no mean for {_listed(failed, 'or')}."
        names = {name for each in self._without_mean for name in each.left_out}
        if ahead := self._ahead(run for run in self._ranking.runs if run.name in names):
            yield f"{_with_results(ahead)} did better, but didn't finish."
        if ahead := self._ungrouped_ahead():
            yield f"{_with_results(ahead)} did better, but logged no settings."

    def _ungrouped_ahead(self) -> list[RunEntry]:
        return self._ahead(run for run in self._ranking.runs if run.name not in self._comparison.result_of)

    def _ahead(self, runs: Iterable[RunEntry]) -> list[RunEntry]:
        cost = self._ranking.kind.cost
        return [run for run in runs if cost(best_value(run)) < cost(self._bests[0].mean or 0)]


def _of_runs(ranking: Ranking) -> Statement:
    kind, winners = ranking.kind, ranking.winners
    value = best_value(winners[0])
    text = distinct_format(map(best_value, ranking.runs))(value)
    claim = f" {'tie for' if winners[1:] else 'has'} the {_extreme(kind)} {kind.label}, {text}, "
    claim += f"of the {len(ranking.places)} finished runs that report it."
    caveats = [] if winners[1:] else ["Single runs can't show whether the gap is more than chance."]
    if not all(run.config for run in ranking.runs):
        caveats.append("The logs don't say whether they were scored on the same data.")
    unfinished = (run for run in ranking.runs if run.status not in FINISHED)
    if ahead := [run for run in unfinished if kind.cost(best_value(run)) < kind.cost(value)]:
        caveats.append(f"{_with_results(ahead)} did better, but didn't finish.")
    return Statement(_listed(display_text(run.name) for run in winners), claim, caveats)


def _with_results(runs: list[RunEntry]) -> str:
    return _listed(
        f"{display_text(run.name)} ({run.status}, {display_text(best_value(run))})" for run in runs
    )


def _runs_have(count: int) -> str:
    return f"{counted(count, 'run')} {'has' if count == 1 else 'have'}"


def _extreme(kind: BestKind) -> str:
    return "lowest" if kind.is_lower_better else "highest"


def _listed(every: Iterable[str], conjunction: str = "and") -> str:
    *names, last = every
    if len(names) >= _MAX_NAMED:
        names, last = names[: _MAX_NAMED - 1], f"{len(names) - _MAX_NAMED + 2} more"
    if not names:
        return last
    if any("," in name for name in (*names, last)):
        return f"{'; '.join(names)}; {conjunction} {last}"
    return f"{', '.join(names)} {conjunction} {last}"
