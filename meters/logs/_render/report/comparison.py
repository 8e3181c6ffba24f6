"""How the runs compare: their rankings, and if they are grouped, each setting's result."""

from collections.abc import Sequence

from meters.logs._analysis.groups import GroupResult, default_group, group_results
from meters.logs._analysis.ranking import BestKind, rankings
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.settings import differing_keys, full_keys, identity


class Comparison:
    """Runs are known by their number: their place in `entries`."""

    def __init__(self, entries: Sequence[RunEntry], group: Sequence[str] | None) -> None:
        self.entries = entries
        self.number = {each.name: number for number, each in enumerate(entries)}
        self.rankings = rankings(entries)
        self.kinds = {run.name: ranking.kind for ranking in self.rankings for run in ranking.runs}
        with_config = [each for each in entries if each.config]
        configs = [each.config for each in with_config]
        self.group = default_group(entries) if group is None else group
        grouped_by = [] if self.group is None else list(full_keys(configs, self.group).values())
        differing = differing_keys(configs)
        # Those that were swept come before the seed and the run's own name.
        self.differing = [key for key in grouped_by if key in differing]
        self.differing += [key for key in differing if key not in grouped_by]
        self.results = [] if self.group is None else group_results(with_config, self.group)
        self.result_of = {name: each for each in self.results for name in members(each)}
        self.group_labels = list(dict.fromkeys(map(label_of, self.results)))

    def group_number(self, result: GroupResult) -> int:
        return self.group_labels.index(label_of(result))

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


def label_of(result: GroupResult) -> str:
    return result.label or "one setting"


def _best_first(result: GroupResult) -> tuple[bool, float]:
    if result.mean is None or result.kind is None:
        return True, 0
    return False, result.kind.cost(result.mean)
