"""Sorts a file's lines by shape, and keeps each shape's numbers in arrays."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from meters.logs._files.lines import decode_line
from meters.logs._plain.arrays import Floats, Ints, absent
from meters.logs._plain.lines.numerals import take_numerals
from meters.logs._plain.lines.prefixes import Prefix, split_prefix
from meters.logs._plain.lines.segments import split_segments

# Past either limit, the rarest skeletons are forgotten.
MAX_SKELETONS = 20_000
_MAX_SKELETON_BYTES = 2**22
_BLOCK_SEGMENTS = 4096  # Few enough for the block's arrays to stay in the CPU's cache.

_TRAINING_WORD = re.compile(rb"(?i)loss|epoch")
_PADDING = re.compile(r"(?<=[^\w\s]) +(?=0)|(?<=[^\s\w]) (?= )|(?<=0) (?= )| +(?= (?:0|[^\w\s]))")
_SPACES = re.compile(r"\s{2,}|[^\S ]")


class _Skeleton:
    """The lines that are the same but for their digits."""

    def __init__(self, text: bytes, example: bytes) -> None:
        self.text, self.example = text, example
        self.count = 0
        self._parts: list[tuple[Ints, Ints, Floats]] = []

    def add(self, order: Ints, lines: Ints, numbers: Floats) -> None:
        self._parts.append((order, lines, numbers))
        self.count += len(order)

    def arrays(self) -> tuple[Ints, Ints, Floats]:
        if len(self._parts) > 1:
            order, lines, numbers = map(np.concatenate, zip(*self._parts, strict=True))
            self._parts = [(order, lines, numbers)]
        return self._parts[0]

    @cached_property
    def prefix(self) -> Prefix:
        return split_prefix(decode_line(self.text))

    @cached_property
    def shape(self) -> tuple[str, int]:
        """And how often a line has it: ranks that print at the same moment may share a line."""
        # Two spaces are kept between words, where they may end a name.
        text = _PADDING.sub("", _SPACES.sub("  ", self.prefix.label + self.prefix.message.strip()))
        period = (text + text).find(text, 1)
        is_repeated = 0 < period < len(text) and "loss" in text.lower()
        return (text[:period], len(text) // period) if is_repeated else (text, 1)


@dataclass(frozen=True, eq=False)
class ShapeRows:
    order: Ints  # Each row's index among the file's segments.
    lines: Ints
    numbers: Floats  # A column for each `0` of the shape.
    from_prefix: dict[str, Floats]  # Any of `rank`, `timestamp`, and `clock`: a time in an unknown zone.


class Shape:
    """The lines that are the same but for their numbers, padding and prefixes."""

    def __init__(self, text: str, skeletons: list[_Skeleton]) -> None:
        self.text, self._skeletons = text, skeletons
        self.count = sum(each.count * each.shape[1] for each in skeletons)

    @property
    def example(self) -> str:
        return decode_line(self._skeletons[0].example).rstrip()

    @property
    def label(self) -> str:
        """The start of `text` that isn't in the message itself."""
        return self._skeletons[0].prefix.label

    @cached_property
    def rows(self) -> ShapeRows:
        parts = list(map(_rows_of, self._skeletons))
        if len(parts) == 1:
            return parts[0]
        order = np.concatenate([part.order for part in parts])
        by_place = np.argsort(order, kind="stable")
        from_prefix = {
            key: np.concatenate([part.from_prefix.get(key, absent(len(part.order))) for part in parts])
            for key in {key for part in parts for key in part.from_prefix}
        }
        return ShapeRows(
            order[by_place],
            np.concatenate([part.lines for part in parts])[by_place],
            np.concatenate([part.numbers for part in parts])[by_place],
            {key: column[by_place] for key, column in from_prefix.items()},
        )


class ShapeCollector:
    def __init__(self) -> None:
        self._skeletons: dict[bytes, _Skeleton] = {}
        self._bytes = 0
        self.segments = 0
        self.forgotten = 0  # Lines whose skeletons were dropped to bound the memory.

    def add(self, first: int, lines: list[bytes]) -> None:
        """`first` is the number of the first line."""
        texts, numbers = split_segments(first, lines)
        for start in range(0, len(texts), _BLOCK_SEGMENTS):
            self._add_block(texts[start : start + _BLOCK_SEGMENTS], numbers[start : start + _BLOCK_SEGMENTS])
            if len(self._skeletons) > MAX_SKELETONS or self._bytes > _MAX_SKELETON_BYTES:
                self._forget_rarest()

    def shapes(self) -> Iterator[Shape]:
        """In the order of their first lines."""
        by_shape = defaultdict(list)
        for skeleton in self._skeletons.values():
            by_shape[skeleton.shape[0]].append(skeleton)
        return (Shape(text, skeletons) for text, skeletons in by_shape.items() if text)

    def _add_block(self, texts: list[bytes], lines: Ints) -> None:
        block, values = take_numerals(b"\n".join(texts))
        skeletons = block.split(b"\n")
        index_of = {text: index for index, text in enumerate(dict.fromkeys(skeletons))}
        indices = np.fromiter(map(index_of.__getitem__, skeletons), np.int64, len(skeletons))
        widths = np.array([text.count(b"0") for text in index_of])
        first_value = widths[indices].cumsum() - widths[indices]
        grouped, ends = np.argsort(indices, kind="stable"), np.bincount(indices).cumsum().tolist()
        for text, width, start, end in zip(index_of, widths.tolist(), [0, *ends], ends, strict=False):
            rows = grouped[start:end]
            if text not in self._skeletons:
                self._skeletons[text] = _Skeleton(text, texts[rows[0]])
                self._bytes += len(text)
            numbers = values[first_value[rows, None] + np.arange(width)]
            self._skeletons[text].add(rows + self.segments, lines[rows], numbers)
        self.segments += len(texts)

    def _forget_rarest(self) -> None:
        """Keeps half of what the limits allow. Of equally rare skeletons, those about training stay."""
        kept, self._bytes = set[bytes](), 0
        for skeleton in sorted(self._skeletons.values(), key=_worth, reverse=True):
            if len(kept) < MAX_SKELETONS // 2 and self._bytes < _MAX_SKELETON_BYTES // 2:
                kept.add(skeleton.text)
                self._bytes += len(skeleton.text)
            else:
                self.forgotten += skeleton.count
        self._skeletons = {text: each for text, each in self._skeletons.items() if text in kept}


def _worth(skeleton: _Skeleton) -> tuple[bool, int]:
    return bool(_TRAINING_WORD.search(skeleton.text)), skeleton.count


def _rows_of(skeleton: _Skeleton) -> ShapeRows:
    (order, lines, numbers), prefix = skeleton.arrays(), skeleton.prefix
    own, times = numbers[:, prefix.slots :], skeleton.shape[1]
    if times > 1:
        own = own.reshape(len(order) * times, own.shape[1] // times)
        order, lines, numbers = order.repeat(times), lines.repeat(times), numbers.repeat(times, axis=0)
    from_prefix = {}
    if prefix.rank_slot is not None:
        from_prefix["rank"] = numbers[:, prefix.rank_slot]
    if prefix.date_slot is not None:
        key = "clock" if prefix.zone_sign is None else "timestamp"
        from_prefix[key] = _seconds(numbers[:, prefix.date_slot :], prefix)
    return ShapeRows(order, lines, own, from_prefix)


def _seconds(numbers: Floats, prefix: Prefix) -> Floats:
    """Since 1970. Absent unless the year comes first: `03/04/2024` may be in March or in April."""
    year, month, day, hour, minute, second, *rest = np.minimum(numbers, 1e6).T
    is_date = (year >= 1970) & (year < 3000) & (month >= 1) & (month <= 12) & (day <= 31)
    months = np.where(is_date, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("datetime64[M]")
    days = months.astype("datetime64[D]").astype(np.int64) + day - 1
    seconds = days * 86_400 + hour * 3600 + minute * 60 + second
    if prefix.has_millis:
        seconds += rest.pop(0) / 1000
    if prefix.zone_sign:
        seconds -= prefix.zone_sign * (rest[0] * 3600 + rest[1] * 60)
    return np.where(is_date, seconds, np.nan)
