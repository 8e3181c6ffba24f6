"""Splits a file in LevelDB's log format into its records, as W&B writes it.

The file is blocks of 32 KiB. A record that doesn't fit in the rest of a block goes on in the next.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator

from meters.logs._decode.item import OnProblem

_BLOCK_SIZE = 2**15
_HEADER = struct.Struct("<IHB")  # A fragment's checksum, length and kind.
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


class LevelDbLog:
    """Each call of `records` continues where the last one stopped. `skip` is the file header's size."""

    def __init__(self, skip: int, on_problem: OnProblem) -> None:
        self._on_problem = on_problem
        self.count = 0  # The records so far, with a damaged block as one.
        self._buffer, self._buffer_start = b"", 0
        self._position = skip  # In the file, of the next fragment.
        self._fragments: list[bytes] = []  # Of a record that hasn't ended yet.

    @property
    def is_inside_a_record(self) -> bool:
        return bool(self._fragments or self._buffer.strip(b"\0"))

    def records(self, pieces: Iterable[bytes]) -> Iterator[bytes]:
        for piece in pieces:
            self._buffer += piece
            for kind, data in self._fragments_in_buffer():
                if kind in (_WHOLE, _FIRST):
                    self._fragments = [data]
                elif self._fragments:  # Or else its start was in a damaged block.
                    self._fragments.append(data)
                if kind in (_WHOLE, _LAST) and self._fragments:
                    record, self._fragments = b"".join(self._fragments), []
                    self.count += 1
                    yield record
            done = min(self._position - self._buffer_start, len(self._buffer))
            self._buffer, self._buffer_start = self._buffer[done:], self._buffer_start + done

    def _fragments_in_buffer(self) -> Iterator[tuple[int, bytes]]:
        while (at := self._position - self._buffer_start) + _HEADER.size <= len(self._buffer):
            room = _BLOCK_SIZE - self._position % _BLOCK_SIZE
            checksum, length, kind = _HEADER.unpack_from(self._buffer, at)
            size = _HEADER.size + length
            if room < _HEADER.size:  # Padding.
                self._position += room
            elif size <= room and at + size > len(self._buffer):
                return
            elif size <= room and checksum == zlib.crc32(self._buffer[at + _HEADER.size - 1 : at + size]):
                self._position += size
                yield kind, self._buffer[at + _HEADER.size : at + size]
            else:
                self._position, self._fragments, self.count = self._position + room, [], self.count + 1
                self._on_problem(self.count, "is a damaged record; the rest of its block of 32 KiB is lost")
