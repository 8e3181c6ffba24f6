"""How the runs compare: their rankings, and if they are grouped, each setting's result."""

import os
import re
from collections.abc import Sequence

from meters._display import display_text, setting_text
from meters.logs._analysis.groups import GroupResult, default_group, group_results
from meters.logs._analysis.ranking import BestKind, Ranking, rankings
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.settings import differing_keys, full_keys, identity
from meters.logs._files.find import natural_key

_MAX_LABEL = 60  # If any group's settings take more characters, all groups get short names.


class Comparison:
    """Runs are known by their number: their place in `entries`."""

    def __init__(
        self, entries: Sequence[RunEntry], formats: Sequence[str | None], group: Sequence[str] | None
    ) -> None:
        self.entries, self._formats = entries, formats
        self.number = {each.name: number for number, each in enumerate(entries)}
        self.rankings = rankings(entries)
        self.kinds = {run.name: ranking.kind for ranking in self.rankings for run in ranking.runs}
        with_config = [each for each in entries if each.config]
        configs = [each.config for each in with_config]
        group = default_group(entries) if group is None else group
        self.grouped_by = grouped_by = [] if group is None else list(full_keys(configs, group).values())
        differing = differing_keys(configs)
        # Those that were swept come before the seed and the run's own name.
        self.differing = [key for key in grouped_by if key in differing]
        self.differing += [key for key in differing if key not in grouped_by]
        self.results = [] if group is None else group_results(with_config, group)
        self.result_of = {name: each for each in self.results for name in members(each)}
        runs_of: dict[str, list[str]] = {}
        for each in self.results:
            runs_of.setdefault(each.label, []).extend(members(each))
        names = {each.label: _spelled(each) for each in self.results}
        self.spells_settings = all(len(name) <= _MAX_LABEL for name in names.values())
        if not self.spells_settings:
            short = zip(runs_of, _short_names(list(runs_of.values()), list(self.number)), strict=True)
            names = dict(sorted(short, key=lambda each: natural_key(each[1])))
        self._group_numbers = {label: number for number, label in enumerate(names)}
        self.group_names = list(names.values())

    def group_number(self, result: GroupResult) -> int:
        return self._group_numbers[result.label]

    def group_name(self, result: GroupResult) -> str:
        return self.group_names[self.group_number(result)]

    def is_of_one_tool(self, ranking: Ranking) -> bool:
        """Logs of different tools seldom share their data, whatever their keys are called."""
        return len({self._formats[self.number[name]] for name in ranking.places}) == 1

    def has_a_winner(self, ranking: Ranking) -> bool:
        """Whether a run wins. In a sweep a setting does, since the first run may be its luckiest seed."""
        return bool(ranking.winners) and self.is_of_one_tool(ranking) and not self.results_for(ranking)

    def results_for(self, ranking: Ranking) -> list[GroupResult]:
        """The settings of the ranking's runs, best first. Empty unless there is a mean or a rival."""
        grouped = [self.result_of[name] for name in ranking.places if name in self.result_of]
        results = self.results_by_kind()[grouped[0].kind] if grouped else []
        return results if len(grouped) > 1 or len(results) > 1 else []

    def results_by_kind(self) -> dict[BestKind | None, list[GroupResult]]:
        """Each kind's, best first."""
        by_kind: dict[BestKind | None, list[GroupResult]] = {}
        for each in self.results:
            by_kind.setdefault(each.kind, []).append(each)
        # A setting whose runs all failed before a result belongs with the settings that it was tried against.
        if others := [kind for kind in by_kind if kind]:
            by_kind[others[0]] += by_kind.pop(None, [])
        return {kind: sorted(results, key=_best_first) for kind, results in by_kind.items()}

    def in_order(self) -> list[RunEntry]:
        """By kind, and within a kind by place. Runs without a place follow those with one."""
        ranked = [
            run
            for ranking in self.rankings
            for run in sorted(ranking.runs, key=lambda run: run.name not in ranking.places)
        ]
        return ranked + [each for each in self.entries if each.name not in self.kinds]

    def varied_within_groups(self) -> list[str]:
        """The settings that a mean is taken over."""
        return [
            key
            for key in self.differing
            if any(len({identity(run.config.get(key)) for run in each.counted}) > 1 for each in self.results)
        ]


def members(result: GroupResult) -> list[str]:
    return [*(run.name for run in result.counted), *result.left_out]


def _spelled(result: GroupResult) -> str:
    parts = (
        f"no {display_text(key)}" if value is None else f"{display_text(key)}={setting_text(value)}"
        for key, value in result.values.items()
    )
    return ", ".join(parts) or "one setting"


def _short_names(groups: list[list[str]], every_run: list[str]) -> list[str]:
    """Such as `baseline/*`, if the runs' names tell the groups apart. Else numbers."""
    names = []
    for runs in groups:
        # Whole words only, and this isn't a path.
        start = re.sub(r"[^\W_]*$", "", os.path.commonprefix(runs))  # noqa: RUF071
        if runs[1:] and sum(run.startswith(start) for run in every_run) > len(runs):
            return [f"setting {number}" for number in range(1, len(groups) + 1)]
        names.append(display_text(f"{start}*" if runs[1:] else runs[0]))
    return names


def _best_first(result: GroupResult) -> tuple[bool, float]:
    if result.mean is None or result.kind is None:
        return True, 0
    return False, result.kind.cost(result.mean)
