"""Runs in groups: each group's mean, and whether it is really behind the best."""

import math
import statistics
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from meters._display import display_text, setting_text
from meters.logs._analysis.ranking import TIE_TOLERANCE, BestKind, rankings
from meters.logs._analysis.run_entry import FINISHED, RunEntry, best_value, exclusion_reason
from meters.logs._analysis.settings import full_keys, identities, identity, swept_keys
from meters.logs._analysis.student_t import Sample, welch_interval
from meters.logs._files.find import natural_key

GroupBy = str | Sequence[str] | Callable[[str], Hashable]

NO_CONFIG = "no config"


class GroupResult(NamedTuple):
    """One for each kind of best among a group's counted runs, or one for the group if none counts."""

    values: dict[str, Any]  # What the group has in common.
    kind: BestKind | None
    counted: list[RunEntry]
    left_out: dict[str, str]  # The reason, by the run's name.
    mean: float | None
    std: float | None
    verdict: str | None = None  # None without a mean, or without another mean of its kind.
    is_tied: bool = False  # It shares the best mean with another group.
    interval: tuple[float, float] | None = None  # Welch's 95%, for this mean minus the best.

    @property
    def label(self) -> str:
        return ", ".join(
            setting_text(x) if key == "group" else f"{display_text(key)}={setting_text(x)}"
            for key, x in self.values.items()
        )


def default_group(entries: Sequence[RunEntry]) -> list[str] | None:
    """The settings that were swept: [] if all runs with a config repeat one, and None if none is repeated."""
    configs = [each.config for each in entries if each.config]
    keys = swept_keys(configs)
    return keys if len({identities(config, keys) for config in configs}) < len(configs) else None


def checked_group(group: GroupBy) -> GroupBy:
    """A caller's `group`. Only the report may group by no setting at all."""
    names = [group] if isinstance(group, str) else group
    if callable(names) or (
        isinstance(names, list | tuple) and names and all(isinstance(x, str) for x in names)
    ):
        return group
    raise TypeError(
        f"group must be a setting's name, a list of them, or a function of the run's name, not {group!r}"
    )


def group_results(entries: Sequence[RunEntry], group: GroupBy) -> list[GroupResult]:
    """In the order of the groups' values. Within a group, the kind that most runs have is first."""
    every = rankings(entries)
    kinds = {run.name: ranking.kind for ranking in every for run in ranking.runs}
    order = [ranking.kind for ranking in every]
    results = []
    for values, members in _members(entries, group):
        # Runs without a config aren't known to share any setting.
        reasons = {
            each.name: exclusion_reason(each) if each.config or callable(group) else NO_CONFIG
            for each in members
        }
        results += _by_kind(values, members, reasons, kinds, order)
    for kind in order:
        rows = [row for row, each in enumerate(results) if each.kind == kind and each.counted]
        for row, judged in zip(rows, _judged(kind, [results[row] for row in rows]), strict=True):
            results[row] = judged
    return results


def curve_groups(entries: Sequence[RunEntry], group: GroupBy) -> dict[str, list[str]]:
    """The names of the runs under each mean curve, by its label. Those need no val result."""
    results, statuses = group_results(entries, group), {each.name: each.status for each in entries}
    labels, curves = [each.label for each in results], {}
    for each in results:
        others = [
            name for name, why in each.left_out.items() if statuses[name] in FINISHED and why != NO_CONFIG
        ]
        names, missing = [run.name for run in each.counted] + others, len(each.left_out) - len(others)
        kind = f", by {each.kind.label}" if each.kind and labels.count(each.label) > 1 else ""
        curves[f"{each.label}{kind} (n={len(names)}{f', {missing} left out' if missing else ''})"] = names
    return curves


def _members(entries: Sequence[RunEntry], group: GroupBy) -> list[tuple[dict[str, Any], list[RunEntry]]]:
    names = [] if callable(group) else [group] if isinstance(group, str) else group
    keys = full_keys([each.config for each in entries if each.config], names)
    groups: dict[tuple[str, ...], tuple[dict[str, Any], list[RunEntry]]] = {}
    for each in entries:
        values = {name: each.config.get(key) for name, key in keys.items()}
        values = {"group": group(each.name)} if callable(group) else values
        groups.setdefault(tuple(map(identity, values.values())), (values, []))[1].append(each)
    return sorted(groups.values(), key=lambda each: list(map(_sort_key, each[0].values())))


def _by_kind(
    values: dict[str, Any],
    members: list[RunEntry],
    reasons: dict[str, str | None],
    kinds: dict[str, BestKind],
    order: list[BestKind],
) -> list[GroupResult]:
    counted = [each for each in members if reasons[each.name] is None]
    present = {kinds.get(each.name) for each in counted or members}
    own: list[BestKind | None] = [kind for kind in order if kind in present]
    own = own if counted else own[:1] or [None]
    results = {}
    for kind in own:
        runs = [each for each in counted if kinds[each.name] == kind]
        results[kind] = GroupResult(values, kind, runs, {}, *_mean_and_std(list(map(best_value, runs))))
    for name, reason in reasons.items():
        if reason is not None:
            results.get(kinds.get(name), results[own[0]]).left_out[name] = reason
    return list(results.values())


def _mean_and_std(values: list[float]) -> tuple[float | None, float | None]:
    """`statistics` sums exactly, so the order of the runs can't matter."""
    if len(values) < 2:
        return next(iter(values), None), None
    # In units of a power of two, which rounds nothing, so that the variance stays within a float's range.
    unit = math.ldexp(0.5, math.frexp(max(map(abs, values)))[1])
    std = statistics.stdev(value / unit for value in values) * unit
    return statistics.mean(values), std if math.isfinite(std) else None


def _judged(kind: BestKind, groups: list[GroupResult]) -> list[GroupResult]:
    """The groups of one kind that have a mean, each with its verdict."""
    if len(groups) < 2:
        return groups
    first = min(groups, key=lambda each: kind.cost(_sample(each).mean))
    is_best = [_is_tie(each, first) for each in groups]
    bests = [_sample(each) for each, is_one in zip(groups, is_best, strict=True) if is_one]
    judged = []
    for each, is_one in zip(groups, is_best, strict=True):
        if is_one:
            judged.append(each._replace(verdict="best", is_tied=len(bests) > 1))
            continue
        # Among tied bests, the widest interval decides, so that their order doesn't.
        intervals = [interval for best in bests if (interval := welch_interval(_sample(each), best))]
        widest = max(intervals, key=lambda ends: ends[1] - ends[0]) if len(intervals) == len(bests) else None
        is_worse = widest is not None and not widest[0] <= 0 <= widest[1]
        judged.append(each._replace(verdict="worse" if is_worse else "inconclusive", interval=widest))
    return judged


def _sample(group: GroupResult) -> Sample:
    mean, std = (math.nan if x is None else x for x in (group.mean, group.std))
    return Sample(len(group.counted), mean, std)


def _is_tie(a: GroupResult, b: GroupResult) -> bool:
    """Whether the means differ by no more than the rounding of the values under them."""
    values = np.array([best_value(each) for each in a.counted + b.counted])
    with np.errstate(all="ignore"):
        # As event files and `.item()` give them. A whole number wasn't rounded.
        is_float32 = (values.astype(np.float32) == values).all() and (values % 1).any()
    tolerance = 2.0**-23 if is_float32 and len(values) > 2 else TIE_TOLERANCE
    return abs(_sample(a).mean - _sample(b).mean) <= tolerance * float(abs(values).max())


def _sort_key(value: Any) -> tuple[bool, float, list[tuple[str, float]]]:
    is_number = isinstance(value, int | float)
    return not is_number, value if is_number else 0, natural_key(str(value))
