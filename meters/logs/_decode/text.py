"""Decodes a job's output or JSON lines: each dict in it, and the plain lines that some format reads."""

import re
from collections.abc import Iterator

from meters.logs._decode.item import Item, OnProblem
from meters.logs._decode.scan import may_hold_a_dict, scan
from meters.logs._files.lines import decode_line
from meters.schemas._fields import FORMAT_VERSION

_RANK = re.compile(rb"\[(?:rank|default) ?([0-9]{1,6})\]:")  # torch's and torchrun's prefixes.


class TextDecoder:
    """Also the base class of the decoder for JSON documents."""

    def __init__(self, on_problem: OnProblem, markers: re.Pattern[bytes] | None = None) -> None:
        """A line with no dict becomes an item too, if `markers` matches it."""
        self._on_problem, self._markers = on_problem, markers
        # `re` finds each of the alternatives many times faster than any of them.
        self._hints = [re.compile(each) for each in markers.pattern.split(b"|")] if markers else []

    def items(self, first: int, lines: list[bytes]) -> Iterator[Item]:
        block = b"\n".join(lines)
        if not may_hold_a_dict(block) and not any(hint.search(block) for hint in self._hints):
            return
        for number, line in enumerate(lines, first):
            found, reason = scan(line)
            rank = _RANK.match(line) if found else None
            for data, _, tagged, alone in found:
                version = data.get("_v")
                if type(version) is int and version > FORMAT_VERSION and "_type" in data:
                    reason = f"has format {version}, which is newer than {FORMAT_VERSION}; upgrade meters"
                    continue
                if rank:
                    data.setdefault("rank", int(rank[1]))
                yield Item(number, data, "", tagged, alone)
            if not found and self._markers and self._markers.search(line):
                yield Item(number, {}, decode_line(line))
            if reason:
                self._on_problem(number, reason)

    def finish(self) -> Iterator[Item]:
        """The items that can be decoded only after the last line."""
        return iter(())
