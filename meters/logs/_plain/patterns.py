"""Reads plain text by the user's patterns. Their named groups are a row's names, and nothing is guessed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from meters.logs._decode.batch import Batch, to_batches
from meters.logs._decode.interleaved import BatchQueue
from meters.logs._decode.item import Item
from meters.logs._decode.literals import number_or_text
from meters.logs._decode.part import Part
from meters.logs._files.lines import decode_line
from meters.logs._formats.phases import BATCH_KEYS, PHASE_KEYS, Rows
from meters.logs._formats.rows import RecordBatch, RecordBuilder
from meters.logs._formats.totals import Totals
from meters.logs._keys import PHASES, POSITION_KEYS, split_key
from meters.logs._plain.lines.segments import split_segments

_TOTAL_OF = {"epoch": "max_epoch", "step": "max_steps"}
_TOTALS = frozenset(_TOTAL_OF.values())
_PROGRESS = re.compile(r" *([0-9]{1,15}) */ *([0-9]{1,15})\W?")
_CONTEXT_KEYS = POSITION_KEYS | _TOTALS | {"rank", "timestamp", *PHASE_KEYS}
_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}(?:,[0-9]{3}){1,6}(?:\.[0-9]+)?")


@dataclass
class _Matches:
    pattern: re.Pattern[str]
    count: int = 0
    example: str = ""


class _RowsPerEpoch:
    def __init__(self) -> None:
        self._rows = self._epochs = 0
        self._last: dict[object, object] = {}  # Each rank's epoch.

    def add(self, epoch: object, rank: object) -> None:
        self._rows, self._epochs = self._rows + 1, self._epochs + (self._last.get(rank) != epoch)
        self._last[rank] = epoch

    @property
    def granularity(self) -> str | None:
        """A resume repeats an epoch now and then."""
        return "iter" if self._rows > 1.5 * self._epochs else None


class PatternReader:
    format = "pattern"

    def __init__(self, patterns: Sequence[re.Pattern[str]]) -> None:
        self._matches = [_Matches(pattern) for pattern in patterns]
        names = {split_key(name)[1] for pattern in patterns for name in pattern.groupindex}
        self._counts_steps = POSITION_KEYS.isdisjoint(names)
        self._above: dict[str, Any] = {}  # The latest position, and what else headings have said.
        self._rows = self._train_rows = 0
        # Of the train rows that have an epoch and no counter, by their keys.
        self._per_epoch: dict[tuple[str, ...], _RowsPerEpoch] = {}
        self._granularity: dict[tuple[str, ...], str | None] = {}
        self._queue, self._builder, self._totals = BatchQueue(), RecordBuilder(None), Totals()
        self._became: dict[str, dict[str, None]] = {}
        self.needs_reread = False

    @property
    def unmatched(self) -> list[str]:
        return [each.pattern.pattern for each in self._matches if not each.count]

    @property
    def parts(self) -> list[Part]:
        return list(map(self._part, self._matches))

    def why_no_rows(self) -> str:
        """Or why some pattern gave none."""
        if not self.unmatched:
            return "the patterns' groups name only a position; name a value too, as in (?P<loss>\\S+)"
        quoted = " and ".join(f"'{pattern}'" for pattern in self.unmatched)
        subject = (
            f"the pattern {quoted} matches" if len(self.unmatched) == 1 else f"the patterns {quoted} match"
        )
        return f"{subject} no line; `meters explain` without a pattern suggests one for each shape of line"

    def add(self, first: int, lines: list[bytes]) -> None:
        texts, numbers = split_segments(first, lines)
        items = []
        for line, text in zip(numbers.tolist(), map(decode_line, texts), strict=True):
            if (values := self._values_in(text)) and (row := self._placed(values)):
                items.append((self._rows, Item(line, row)))
                self._rows += 1
        self._queue.add(to_batches(items))

    def new_records(self) -> list[RecordBatch]:
        batches, traits, had_records = self._queue.take_all(), self._builder.traits, bool(self._became)
        granularity = {keys: each.granularity for keys, each in self._per_epoch.items()}
        is_changed = any(granularity[keys] != given for keys, given in self._granularity.items())
        self._granularity = granularity
        records = (
            self._builder.records([*self._totals.run_starts(batches), *self._rows_of(batches)])
            if batches
            else []
        )
        self.needs_reread |= had_records and (is_changed or traits != self._builder.traits)
        for kind, batch in records:
            self._became.setdefault(kind, {}).update(dict.fromkeys(batch))
        return records

    def _rows_of(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in batches:
            yield Rows(batch.without("max_steps"), granularity=self._granularity.get(tuple(batch)))

    def _values_in(self, text: str) -> dict[str, Any]:
        """The groups of all the patterns that match. Of two with one name, the first stands."""
        values: dict[str, Any] = {}
        for each in self._matches:
            if match := each.pattern.search(text):
                each.count, each.example = each.count + 1, each.example or text
                for name, group in match.groupdict().items():
                    if group and not group.isspace():
                        phase, key = split_key(name)
                        if key in _TOTAL_OF and (progress := _PROGRESS.fullmatch(group)):
                            group = progress[1]
                            values.setdefault(_TOTAL_OF[key], int(progress[2]))
                        values.setdefault(name if phase else key, _value(name, group.strip()))
        return values

    def _placed(self, values: dict[str, Any]) -> dict[str, Any] | None:
        """The row with its position, which may be that of a line above. None for a heading."""
        is_heading = _CONTEXT_KEYS.issuperset(values)
        if values.get("epoch", self._above.get("epoch")) != self._above.get("epoch"):
            self._above.pop("iter", None)
        said = _CONTEXT_KEYS - {"rank", "timestamp"} if is_heading else _TOTALS | {"epoch", "step"}
        above, self._above = self._above, self._above | {key: values[key] for key in values if key in said}
        if is_heading:
            return None
        # A summary such as `epoch 3 loss 0.5` is no iteration, whichever step came before it.
        own = () if POSITION_KEYS.isdisjoint(values) else ("step", "iter")
        row = {key: value for key, value in above.items() if key not in own} | values
        if _is_train(row):
            self._train_rows += 1
            self._count_repeats(row)
        return row | {"step": self._train_rows} if self._counts_steps else row

    def _count_repeats(self, row: dict[str, Any]) -> None:
        """Several train rows in an epoch are its iterations, even with no counter."""
        if "epoch" in row and row.keys().isdisjoint(("step", "iter", *BATCH_KEYS)) and not _has_val(row):
            self._per_epoch.setdefault(tuple(row), _RowsPerEpoch()).add(row["epoch"], row.get("rank"))

    def _part(self, matches: _Matches) -> Part:
        groups = [split_key(name) for name in matches.pattern.groupindex]
        states_phase = any(name in PHASE_KEYS for each in self._matches for name in each.pattern.groupindex)
        became = {}
        for kind, keys in self._became.items() if matches.count else ():
            own = [
                key
                for phase, key in groups
                if key in keys
                and (
                    key in _CONTEXT_KEYS
                    or states_phase
                    or (phase in (None, "train")) == kind.startswith("train")
                )
            ]
            if own and (not _CONTEXT_KEYS.issuperset(own) or all(key in _CONTEXT_KEYS for _, key in groups)):
                became[kind] = own
        reason = None if became else "it gives no value" if matches.count else "it matches no line"
        return Part(matches.pattern.pattern, matches.count, matches.example.rstrip(), became, reason)


def _value(name: str, text: str) -> int | float | str:
    if name == "name":
        return text
    value = number_or_text(text)
    if isinstance(value, str):
        bare = text.rstrip("%,;")  # `\S+` takes these along.
        value = number_or_text(bare.replace(",", "") if _THOUSANDS.fullmatch(bare) else bare)
    return text if isinstance(value, str) else value


def _is_train(row: dict[str, Any]) -> bool:
    stated = next((PHASES.get(str(row[key]).lower()) for key in PHASE_KEYS if key in row), None) or "train"
    return any((split_key(key)[0] or stated) == "train" for key in row if key not in _CONTEXT_KEYS)


def _has_val(row: dict[str, Any]) -> bool:
    return any(split_key(key)[0] in ("val", "test") for key in row)
