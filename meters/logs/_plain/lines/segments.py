"""Cuts lines into segments: what a terminal showed at one time, without colours.

A progress bar redraws its line after a carriage return, so one line of a file may hold thousands of segments.
"""

import re
from typing import NamedTuple

import numpy as np

from meters.logs._plain.arrays import Ints

SEGMENT_LIMIT = 8192  # Bytes. A longer segment is a dump of something, and is skipped.

_ANSI_CODE = re.compile(rb"\x1b\[[0-9;?]{0,32}[A-Za-z]")
# A key that was pressed, and a colour whose escape byte was lost in copying.
_BROKEN_CODE = re.compile(rb"\^\[\[[0-9;]{0,12}[A-Za-z]|\[[0-9;]{1,12}m(?!\])")
# Ranks that print at the same moment may share a line.
_GLUED_RANK = re.compile(rb"\[(?<=[0-9%]\[)(?i:rank|gpu|default) ?[0-9]{1,6}\]")
_RETURNS = re.compile(rb"\r\r+")
_BACKSPACES = re.compile(rb"\x08+")
# tqdm doesn't end its line, so whatever is printed next follows its closing bracket.
_TEXT_AFTER_BAR = re.compile(
    rb"( \[[0-9:]{5,9}(?:<[0-9:?]{1,9})?, {1,3}[0-9.?]{1,12} ?\w{0,12}/[^][\r\n]{0,400}\]) {0,200}(?=[^\s,])"
)


class Segments(NamedTuple):
    texts: list[bytes]
    lines: Ints  # The number of each one's line.


def split_segments(first: int, lines: list[bytes]) -> Segments:
    """`first` is the number of the first line."""
    whole = block = b"\n".join(lines)
    if b"\x1b" in block:
        block = _ANSI_CODE.sub(b"", block)
    has_bracket = b"[" in block  # One byte is found many times faster than several.
    if has_bracket and (b"^[[" in block or b"[0m" in block):
        block = _BROKEN_CODE.sub(b"", block)
    if b"\x08" in block:
        block = _BACKSPACES.sub(b"\r", block)
    if has_bracket and (b"%|" in block or b"it/s" in block or b"s/it" in block):
        block = _TEXT_AFTER_BAR.sub(rb"\1\r", block)
    if has_bracket:
        block = _GLUED_RANK.sub(rb"\r\g<0>", block)
    if b"\r" in block:
        block = _RETURNS.sub(b"\r", block + b"\n").replace(b"\r\n", b"\n")[:-1]
    if b"\r" in block:
        codes = np.frombuffer(block, np.uint8)
        ends_line = codes[(codes == ord("\n")) | (codes == ord("\r"))] == ord("\n")
        texts, numbers = block.replace(b"\r", b"\n").split(b"\n"), first + np.append(0, ends_line.cumsum())
    else:
        texts, numbers = lines if block is whole else block.split(b"\n"), first + np.arange(len(lines))
    if max(map(len, texts), default=0) > SEGMENT_LIMIT:
        texts = [text if len(text) <= SEGMENT_LIMIT else b"" for text in texts]
    return Segments(texts, numbers)
