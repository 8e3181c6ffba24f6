"""Splits a file into UTF-8 lines, whatever its encoding and line endings, in bounded memory."""

import codecs
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import orjson

from meters.logs._files.byte_reader import ByteReader, OnRead
from meters.logs._files.opening import OPENING_SIZE, has_no_lines_of_text, is_binary, is_notebook, utf16_or_32

LINE_LIMIT = 16 * 2**20
_UTF8_RECORD = re.compile(rb"""\{["'][\w/]{1,64}["']: ?[ -~]{4}""")
_LONGEST_OPENING = 80  # Of a match of `_UTF8_RECORD`.
_DOCKER = b'{"log":'
_ANSI_CODE = re.compile(r"\x1b\[[0-9;?]{0,32}[A-Za-z]")
_AS_WINDOWS_1252 = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}

NumberedLines = tuple[int, list[bytes]]  # The first line's number, and consecutive lines.


class Problem(NamedTuple):
    """A line that looked like a record, and wasn't read."""

    line: int
    """Its number, from 1. In `Runs.problems`, 0 stands for a whole file."""
    reason: str
    """Why it wasn't read."""
    file: str
    """The file's path."""


class NotText(ValueError):
    """A binary file that is in no known format."""


class NotALog(ValueError):
    """Text that may quote a log, as a notebook does, and is none."""


class EmptyLog(ValueError):
    """The log is readable, but has none of the requested records."""


class LineReader:
    """Each call of `chunks` continues where the last one stopped."""

    def __init__(self, path: str, on_read: OnRead | None = None) -> None:
        self.bytes = ByteReader(path, on_read)
        self.name = self.bytes.name
        self._head: bytes | None = None
        self._is_blank = True
        self._is_screened = self._is_binary = self._is_notebook = False
        self._decoder: codecs.IncrementalDecoder | None = None
        self._breaks_at_cr = False
        self._last_crs = b""  # Those that the last block ended in. Only the first has closed a line yet.
        # The current line, whose newline hasn't been read yet.
        self._number, self._length = 1, 0
        self._pieces: list[bytes] = []
        self._docker_prefix = b""  # The start of a long line that Docker has split.

    @property
    def count(self) -> int:
        """The number of lines so far."""
        return self._number - 1

    def chunks(
        self, blocks: Iterable[bytes] | None = None, *, final: bool = True
    ) -> Iterator[NumberedLines | Problem]:
        """Batches of lines, and problems such as an overlong line.

        Unless `final`, a last line without a newline is held back for the next call.
        """
        for block in self._screened(self._utf8_blocks(self.bytes.blocks() if blocks is None else blocks)):
            first, *lines = block.split(b"\n")
            self._length += len(first)
            if self._length <= LINE_LIMIT:
                self._pieces.append(first)
            if lines:
                yield from self._close_line(lines[:-1])
                self._pieces, self._length = [lines[-1]], len(lines[-1])
        number = self._number
        if final and (self._length or self._docker_prefix):
            yield from self._close_line(
                [b""] if self._docker_prefix or self._pieces[0].startswith(_DOCKER) else []
            )
            self._pieces, self._length = [], 0
        if final and self.bytes.damage:
            yield Problem(number, self.bytes.damage, self.name)

    def raise_unless_text(self) -> None:
        """Raise if the file is damaged, empty or binary. Call it only when no record was found."""
        if self.bytes.damage:
            raise ValueError(f"{self.name} has no record that can be read: {self.bytes.damage}")
        if self._head is None or (self._is_blank and b"\0" not in self._head):
            raise EmptyLog(f"{self.name} is empty")
        if self._is_notebook:
            raise NotALog(f"{self.name} is a notebook, not a log; save the cell's output as a text file")
        if self._is_binary or is_binary(self._head):
            raise NotText(f"{self.name} is a binary file in a format that meters doesn't read")

    def _screened(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        """The blocks, or none if their opening is a notebook's, or is a megabyte without text."""
        opening: list[bytes] = []
        if not self._is_screened:
            for block in blocks:
                opening.append(block)
                if b"\n" in block and not has_no_lines_of_text(block):
                    break
                if max(self.bytes.offset, sum(map(len, opening))) >= OPENING_SIZE:
                    self._is_binary = has_no_lines_of_text(b"".join(opening))
                    break
            self._is_screened = bool(opening)
            self._is_notebook = is_notebook(self._head or b"")
        return iter(()) if self._is_binary or self._is_notebook else chain(opening, blocks)

    def _utf8_blocks(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for block in blocks:
            block, held = held + block, b""
            # The end of a block may cut the opening of a UTF-8 record, which `_as_utf8` looks for.
            if self._decoder or (self._head is None and utf16_or_32(block)):
                cut = block.rfind(b"\0") + 1
                if 0 < len(block) - cut <= _LONGEST_OPENING and cut:
                    block, held = block[:cut], block[cut:]
            yield self._as_utf8(block)
        if held:
            yield self._as_utf8(held)

    def _close_line(self, others: list[bytes]) -> Iterator[NumberedLines | Problem]:
        number, lines = self._number, [b"".join(self._pieces), *others]
        if self._length > LINE_LIMIT:
            yield Problem(number, f"is longer than the limit of {LINE_LIMIT // 2**20} MiB", self.name)
            lines[0] = b""
        self._number += len(lines)
        is_wrapped = self._docker_prefix or lines[0].startswith(_DOCKER) or lines[-1].startswith(_DOCKER)
        yield number, list(map(self._unwrap_docker, lines)) if is_wrapped else lines

    def _unwrap_docker(self, line: bytes) -> bytes:
        """Docker wraps a line as `{"log": "...\\n", "stream": ...}`, and a long one in several."""
        try:
            wrapper = orjson.loads(line) if line.startswith(_DOCKER) else {}
            text = self._docker_prefix + wrapper["log"].encode() if "stream" in wrapper else None
        except (ValueError, AttributeError):
            text = None
        if text is None:
            text, self._docker_prefix = self._docker_prefix + line, b""
            return text
        self._docker_prefix = b"" if text.endswith(b"\n") or len(text) > LINE_LIMIT else text
        return b"" if self._docker_prefix else text.rstrip(b"\n")

    def _as_utf8(self, block: bytes) -> bytes:
        if self._head is None and (encoding := utf16_or_32(block)):
            self._decoder = codecs.getincrementaldecoder(encoding)("replace")
        if self._decoder:
            # Another program may have appended UTF-8, which as UTF-16 would read as Chinese.
            utf8_record = _UTF8_RECORD.search(block)
            end = len(block) if utf8_record is None else block.rfind(b"\0", 0, utf8_record.start()) + 1
            block = self._decoder.decode(block[:end], utf8_record is not None).encode() + block[end:]
            self._decoder = None if utf8_record else self._decoder
        if self._head is None:
            block = block.removeprefix(codecs.BOM_UTF8)
            self._head, self._breaks_at_cr = block[:4096], True
        if self._breaks_at_cr:
            block = self._with_cr_as_lf(block)
        if b"\0" in block:  # A crash can leave megabytes of NULs.
            block = block.replace(b"\0", b"")
        self._is_blank = self._is_blank and not block.strip()
        return block

    def _with_cr_as_lf(self, block: bytes) -> bytes:
        """CR ends a line only in a file without LF.

        Elsewhere it redraws a progress bar, and ignoring it keeps line numbers equal to grep's.
        """
        ended, block = bool(self._last_crs), self._last_crs[1:] + block
        if b"\n" in block:
            self._breaks_at_cr = False
            # If the last block ended inside a CRLF, that line has been closed already.
            return block.lstrip(b"\r").removeprefix(b"\n") if ended else block
        text = block.rstrip(b"\r")
        if ended and not text:
            self._last_crs = b"\r" + block
            return b""
        self._last_crs = block[len(text) :]
        return (text + self._last_crs[:1]).replace(b"\r", b"\n")


def decode_line(line: bytes) -> str:
    """The line as text, without ANSI codes. Bytes that aren't UTF-8 are read as Windows-1252."""
    try:
        text = line.decode()
    except UnicodeDecodeError:
        text = line.decode(errors="surrogateescape").translate(_AS_WINDOWS_1252)
    return _ANSI_CODE.sub("", text) if "\x1b" in text else text
