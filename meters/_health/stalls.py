"""The rule for `stall`: from the ranks' `stall` records to the one that the others wait for."""

import re
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

from meters._health.finding import ActiveFinding, Position, finite_number, format_number
from meters.schemas._base import RecordDict

KEYS = frozenset(
    {"timestamp", "finished", "rank", "ranks", "world_size", "step", "seconds", "phase", "stack"}
)

_MAX_STALLS = 20
_MAX_NAMED = 3  # Ranks or places, in a message.
# The watchdog writes a library's frame as `<torch>/_tensor.py:625 in backward`.
_LIBRARY = re.compile(r"<[^>]*>/|<frozen ")
_PLUMBING = ("<python>/", "<torch>/", "<meters>/", "<frozen ")
_LOADER = "<torch>/utils/data/"
# Where a rank waits for the others. DDP and FSDP reduce gradients inside `backward`.
_COLLECTIVES = ("<torch>/distributed/", "<torch>/autograd/", "<torch>/nn/parallel/")
_VERBS = {
    "loading": "waited {} for its loader",
    "paused": "been paused for {}",
    "working": "been in one step for {}",
    "between": "been between steps for {}",
}


class Place(NamedTuple):
    """Where a rank has stalled."""

    step: int | None
    phase: str
    frame: str | None  # The innermost of the user's own code.
    is_in_collective: bool

    @classmethod
    def of(cls, record: RecordDict) -> "Place":
        stack = record.get("stack")
        frames = [each for each in stack if type(each) is str] if type(stack) is list else []
        own = [each for each in frames if not _LIBRARY.match(each)]
        # A trainer that is installed as a package has no frames of its own.
        own = own or [each for each in frames if not each.startswith(_PLUMBING)] or frames
        is_in_collective = bool(frames) and frames[-1].startswith(_COLLECTIVES)
        return cls(
            Position.of(record).step, str(record.get("phase")), own[-1] if own else None, is_in_collective
        )


class StallRule:
    """One stall's records come from several ranks. The rank that writes the log may go on among them."""

    def __init__(self) -> None:
        self._open: dict[int, RecordDict] = {}  # By rank: those of the stall that hasn't passed.
        self._after = Position()  # That of the last train record before it.
        self._past: deque[tuple[ActiveFinding, Position]] = deque(maxlen=_MAX_STALLS)
        self._last_other: RecordDict = {}  # The last record of another type.
        self._is_last = False  # Whether a stall record has followed that.

    @property
    def is_hung(self) -> bool:
        return self._is_last and not self._only_wait_for_an_evaluation()

    @property
    def is_open(self) -> bool:
        return bool(self._open)

    def add(self, record: RecordDict, after: Position) -> None:
        if _rank(record) in self._open:
            self._end(has_passed=True)
        self._open[_rank(record)], self._after, self._is_last = record, after, True

    def add_other(self, record: RecordDict) -> None:
        if self._open:
            kind = record["_type"]
            if kind.startswith("run"):
                self._end(has_passed=record.get("finished") is True)
            elif kind.startswith("train") or _rank(record) in self._open or record.get("ranks", 1) != 1:
                self._end(has_passed=True)
        self._last_other, self._is_last = record, False

    def resume(self, discards: Callable[[Position], bool]) -> None:
        """A stall goes with the train record before it, as it does in the tables."""
        self._end(has_passed=True)
        self._past = deque((each for each in self._past if not discards(each[1])), _MAX_STALLS)

    def current(self) -> list[ActiveFinding]:
        return [*(stall for stall, _ in self._past), *self._describe_open()]

    def _end(self, *, has_passed: bool) -> None:
        ended = self._describe_open("then the run went on" if has_passed else None)
        self._past += ((stall, self._after) for stall in ended)
        self._open = {}

    def _describe_open(self, remark: str | None = None) -> list[ActiveFinding]:
        if not self._open or self._only_wait_for_an_evaluation():
            return []
        records = list(self._open.values())
        stall = describe_stall(records)
        if not remark and self._is_last and (silent := _silent_ranks(records, self._moving_rank())):
            remark = f"no word from {_names(silent)}: dead, holding the GIL, or writing to another disk?"
        return [stall._replace(detail=f"{stall.detail}; {remark}") if remark else stall]

    def _moving_rank(self) -> int | None:
        """The rank that writes, if it has no stall, and has written well after the others stalled."""
        first, last = next(iter(self._open.values())), self._last_other
        written, noticed = finite_number(last.get("timestamp")), finite_number(first.get("timestamp"))
        if written is None or noticed is None or _rank(last) in self._open:
            return None
        return _rank(last) if written > noticed - (finite_number(first.get("seconds")) or 0) / 2 else None

    def _only_wait_for_an_evaluation(self) -> bool:
        """As where rank 0 evaluates alone, and the others are at a barrier."""
        return (
            self._last_other.get("_type", "").startswith(("val", "test"))
            and self._moving_rank() is not None
            and all(Place.of(record).is_in_collective for record in self._open.values())
        )


def is_in_loader(stack: Sequence[str]) -> bool:
    return any(frame.startswith(_LOADER) for frame in stack)


def describe_stall(records: Sequence[RecordDict]) -> ActiveFinding:
    """`records` has one for each rank that has stalled."""
    groups: dict[Place, list[RecordDict]] = {}
    for record in sorted(records, key=_rank):
        groups.setdefault(Place.of(record), []).append(record)
    culprit = _culprit(groups)
    first, *others = sorted(groups, key=lambda place: (place != culprit, len(groups[place])))
    parts = [_describe_first(first, groups[first])]
    for place in others[:_MAX_NAMED]:
        count = len(groups[place])
        who = f"{count:,} other ranks" if culprit and count > 1 else _names(list(map(_rank, groups[place])))
        where = "elsewhere" if place.frame is None else f"at {place.frame.partition(' in ')[0]}"
        when = "" if place.step in (None, first.step) else f", at step {place.step:,}"
        parts.append(f"{who} {'are' if count > 1 else 'is'} {where}{when}")
    if rest := sum(len(groups[place]) for place in others[_MAX_NAMED:]):
        parts.append(f"{rest:,} more elsewhere")
    if others and not culprit:
        parts.append("the log doesn't show which waits for which")
    return ActiveFinding("stall", None, Position(first.step), "; ".join(parts))


def _culprit(groups: dict[Place, list[RecordDict]]) -> Place | None:
    """The ranks in their loader. Or else the fewest, unless they are in a collective and others aren't."""
    loading = [place for place in groups if place.phase == "loading" and not place.is_in_collective]
    signs = {place: (len(groups[place]), place.is_in_collective) for place in loading or groups}
    culprit = min(signs, key=signs.__getitem__)
    size, is_in_collective = signs.pop(culprit)
    is_clear = all(
        other != (size, is_in_collective) and other[1] >= is_in_collective for other in signs.values()
    )
    return culprit if loading or is_clear else None


def _describe_first(place: Place, records: Sequence[RecordDict]) -> str:
    seconds = max(finite_number(record.get("seconds")) or 0 for record in records)
    verb = _VERBS.get(place.phase, "stood still for {}").format(
        f"{format_number(seconds if seconds < 3 else round(seconds))} s"
    )
    verb = f"have {verb.replace('its loader', 'their loaders')}" if len(records) > 1 else f"has {verb}"
    return f"{_names(list(map(_rank, records)))} {verb}" + (f", at {place.frame}" if place.frame else "")


def _silent_ranks(records: Sequence[RecordDict], moving: int | None) -> list[int]:
    size = min(int(finite_number(records[0].get("world_size")) or 0), 2**20)
    return sorted(set(range(size)) - {moving, *map(_rank, records)})


def _rank(record: RecordDict) -> int:
    return int(finite_number(record.get("rank")) or 0)


def _names(ranks: Sequence[int]) -> str:
    if len(ranks) == 1:
        return f"rank {ranks[0]}"
    named = [str(rank) for rank in ranks[:_MAX_NAMED]]
    last = f"{len(ranks) - _MAX_NAMED:,} more" if len(ranks) > _MAX_NAMED else named.pop()
    return f"ranks {', '.join(named)} and {last}"
