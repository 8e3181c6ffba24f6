"""A file as lines of UTF-8, however it was saved, in bounded memory."""

import codecs
import errno
import gzip
import io
import os
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple

LINE_LIMIT = 16 * 2**20
_CHUNK = 2**18  # Small enough that a chunk's parsed records stay in the cache.
_NARROW_RECORD = re.compile(rb"""\{["'][\w/]{1,64}["']: ?[ -~]{4}""")

OnRead = Callable[[int], object]


class Problem(NamedTuple):
    """A line that looked like a record, and wasn't read."""

    line: int
    reason: str
    file: str


class EmptyLog(ValueError):
    """A log that can be read, and holds nothing of what was asked for."""


class Source:
    """`path` is a file, gzipped or not, or `-` for standard input. `on_read` is told the bytes read."""

    def __init__(self, path: str, on_read: OnRead | None = None) -> None:
        self.path = path
        self.name = "<stdin>" if path == "-" else path
        self._on_read = on_read
        self._head = b""
        self._blank = True
        self._damage: str | None = None

    def chunks(self) -> Iterator[tuple[int, list[bytes]] | Problem]:
        """Runs of lines, each with the number of its first line; and what can't be a line."""
        number, pieces, length = 1, [], 0  # The pieces are of the line that is still open.
        for block in self._text():
            first, *lines = block.split(b"\n")
            length += len(first)
            if length <= LINE_LIMIT:
                pieces.append(first)
            if not lines:
                continue
            *lines, last = b"".join(pieces), *lines
            if length > LINE_LIMIT:
                yield self._too_long(number)
                lines[0] = b""
            yield number, lines
            number, pieces, length = number + len(lines), [last], len(last)
        if length > LINE_LIMIT:
            yield self._too_long(number)
        elif length:
            yield number, [b"".join(pieces)]
        if self._damage:
            yield Problem(number, self._damage, self.name)

    def explain_no_records(self) -> None:
        """Raise if the file is no text log at all. To be called when it has shown no record."""
        if self._damage:
            raise ValueError(f"{self.name} has no record that can be read: {self._damage}")
        if not self._head or (self._blank and b"\0" not in self._head):
            raise EmptyLog(f"{self.name} is empty")
        text = self._head.decode(errors="replace")
        odd = sum(char == "\ufffd" or (char < " " and char not in "\t\n\r\x1b\b\f") for char in text)
        if odd > len(text) / 10:
            raise ValueError(
                f"{self.name} is a binary file, not a text log; unless it is gzip, unpack it first"
            )

    def _too_long(self, number: int) -> Problem:
        return Problem(number, f"is longer than the limit of {LINE_LIMIT // 2**20} MiB", self.name)

    def _text(self) -> Iterator[bytes]:
        decoder, breaks_at_cr = None, False
        for index, block in enumerate(self._blocks()):
            if index == 0 and (encoding := _wide_encoding(block)):
                decoder = codecs.getincrementaldecoder(encoding)("replace")
            if decoder:
                # Another program may have appended UTF-8, which as UTF-16 would read as Chinese.
                narrow = _NARROW_RECORD.search(block)
                end = len(block) if narrow is None else block.rfind(b"\0", 0, narrow.start()) + 1
                block = decoder.decode(block[:end], narrow is not None).encode() + block[end:]
                decoder = None if narrow else decoder
            if index == 0:
                block = block.removeprefix(codecs.BOM_UTF8)
                self._head = block[:4096]
                # Elsewhere a bare CR is a progress bar's, and line numbers stay those that grep gives.
                breaks_at_cr = b"\n" not in block
            if breaks_at_cr := breaks_at_cr and b"\n" not in block:
                block = block.replace(b"\r", b"\n")
            if b"\0" in block:  # A crash can leave megabytes of them.
                block = block.replace(b"\0", b"")
            self._blank = self._blank and not block.strip()
            yield block

    def _blocks(self) -> Iterator[bytes]:
        with ExitStack() as stack:
            raw = sys.stdin.buffer if self.path == "-" else stack.enter_context(self._open())
            stream: Any = _Counted(raw, self._on_read)
            if stream.start.startswith(b"\x1f\x8b"):
                stream = stack.enter_context(gzip.GzipFile(fileobj=stream))
            block = bytearray()
            try:
                while piece := stream.read1(_CHUNK):
                    block += piece
                    if len(block) >= _CHUNK:
                        yield bytes(block)
                        block.clear()
            except EOFError:
                self._damage = "the gzip data is cut off here"
            except (gzip.BadGzipFile, zlib.error) as error:
                self._damage = f"the gzip data is damaged here ({error})"
            if block:
                yield bytes(block)

    def _open(self) -> io.BufferedReader:
        path = os.path.expanduser(self.path)
        if os.path.isdir(path):
            raise IsADirectoryError(errno.EISDIR, "This is a folder; name a log file inside it", self.path)
        return open(path, "rb")


class _Counted:
    """A stream whose first bytes can be looked at, even if it is a pipe."""

    def __init__(self, raw: Any, on_read: OnRead | None) -> None:
        self._raw, self._on_read = raw, on_read
        self.start: bytes = raw.read(2)

    def read(self, size: int = -1) -> bytes:
        if self.start:
            data, self.start = self.start, b""
        else:
            data = self._raw.read(size)
        if self._on_read:
            self._on_read(len(data))
        return data

    read1 = read


def _wide_encoding(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a mark, UTF-16 shows as a NUL in every second byte.
    even, odd = start[0:64:2], start[1:64:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if len(low) >= 8 and b"\0" not in low and high.count(0) > len(high) / 2:
            return encoding
    return None
