"""Runs in order of their bests. Only those that measure the same thing are ranked together."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from meters._display import display_text
from meters.logs._analysis.run_entry import RunEntry, best_value, exclusion_reason
from meters.logs._analysis.scale import PERCENT, scales

TIE_TOLERANCE = 1e-12  # Relative. Values that are closer differ by the order of a sum, not by the model.
TELLING_FIELDS = ("val_set", "scale", "better")


class BestKind(NamedTuple):
    """What a best measures."""

    key: str
    val_set: str | None
    scale: str | None  # "percent" or "fraction"; None for a key that has none, such as a loss.
    is_lower_better: bool
    telling: tuple[str, ...] = ()  # Those of `TELLING_FIELDS` that tell it from other kinds with its key.

    @property
    def label(self) -> str:
        parts = [self.key if self.val_set is None else f"{self.key} on {self.val_set}"]
        if "scale" in self.telling:
            parts.append("in percent" if self.scale == PERCENT else "as a fraction")
        if "better" in self.telling:
            parts.append(f"{self.better} is better")
        return display_text(", ".join(parts))

    @property
    def better(self) -> str:
        return "lower" if self.is_lower_better else "higher"

    def cost(self, value: float) -> float:
        """A sort key that puts the best first."""
        return value if self.is_lower_better else -value


class Ranking(NamedTuple):
    kind: BestKind
    runs: list[RunEntry]  # Every run of this kind, best first, whatever its status.
    places: dict[str, int]  # By name, from 1. Ties share a place. Only finished runs have one.
    winners: list[RunEntry]  # Those at place 1; none if fewer than two runs have a place.


def rankings(entries: Sequence[RunEntry]) -> list[Ranking]:
    """One for each kind of best. The kind with the most runs is first."""
    by_kind: dict[BestKind, list[RunEntry]] = {}
    kinds = best_kinds(entries)
    for each in entries:
        if each.name in kinds:
            by_kind.setdefault(kinds[each.name], []).append(each)
    return sorted((_ranking(*each) for each in by_kind.items()), key=lambda ranking: -len(ranking.runs))


def best_kinds(entries: Sequence[RunEntry]) -> dict[str, BestKind]:
    """By name, for each run that has a best."""
    alike: dict[tuple[str, str | None, bool], list[RunEntry]] = {}
    for each in entries:
        if each.best:
            alike.setdefault((each.best["key"], each.best["name"], each.is_lower_better), []).append(each)
    kinds = {}
    for (key, val_set, is_lower), runs in alike.items():
        found = scales(key, is_lower, [(best_value(each), each.scale_evidence) for each in runs])
        for each, scale in zip(runs, found, strict=True):
            kinds[each.name] = BestKind(key, val_set, scale, is_lower)
    distinct = set(kinds.values())
    told = {kind: kind._replace(telling=_telling_fields(kind, distinct)) for kind in distinct}
    return {name: told[kind] for name, kind in kinds.items()}


def _telling_fields(kind: BestKind, kinds: Collection[BestKind]) -> tuple[str, ...]:
    namesakes = [each for each in kinds if each.key == kind.key]
    return tuple(field for field in TELLING_FIELDS if len({getattr(each, field) for each in namesakes}) > 1)


def _ranking(kind: BestKind, entries: list[RunEntry]) -> Ranking:
    runs = sorted(entries, key=lambda each: kind.cost(best_value(each)))
    ranked = [each for each in runs if exclusion_reason(each) is None]
    places, place, value = {}, 0, math.nan
    for count, each in enumerate(ranked, 1):
        if not math.isclose(best_value(each), value, rel_tol=TIE_TOLERANCE):
            place, value = count, best_value(each)
        places[each.name] = place
    winners = [each for each in ranked if places[each.name] == 1] if len(ranked) > 1 else []
    return Ranking(kind, runs, places, winners)
