"""Recognises from its first bytes a file that can't be a log."""

import codecs
import re

OPENING_SIZE = 2**20

_CONTROL_BYTES = bytes(byte for byte in range(32) if byte not in b"\t\n\r\x1b\b\f")
_TEXT_LINE = re.compile(rb"^[^%b\n]*\n" % re.escape(_CONTROL_BYTES), re.MULTILINE)
# Jupyter sorts a notebook's keys. Colab and Kaggle don't.
_NOTEBOOK = re.compile(
    rb'\s*\{\s*"(?:cells"\s*:\s*\[\s*[{\]]|nbformat(?:_minor)?"\s*:|metadata"\s*:.{0,4096}?"kernelspec")',
    re.DOTALL,
)


def is_notebook(start: bytes) -> bool:
    return bool(_NOTEBOOK.match(start))


def is_binary(start: bytes) -> bool:
    if utf16_or_32(start):
        return False
    text = start.decode(errors="replace")
    controls = len(start) - len(start.translate(None, _CONTROL_BYTES))
    return controls + text.count("\ufffd") > len(text) / 10


def has_no_lines_of_text(opening: bytes) -> bool:
    """Stricter than `is_binary`, which a log in an encoding such as GBK may pass."""
    return is_binary(opening) and sum(map(len, _TEXT_LINE.findall(opening))) < len(opening) / 2


def utf16_or_32(start: bytes) -> str | None:
    if start.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    # Without a BOM, UTF-16 shows as a NUL in every second byte.
    even, odd = start[0:64:2], start[1:64:2]
    for encoding, high, low in (("utf-16-le", odd, even), ("utf-16-be", even, odd)):
        if len(low) >= 8 and b"\0" not in low and high.count(0) > len(high) / 2:
            return encoding
    return None
