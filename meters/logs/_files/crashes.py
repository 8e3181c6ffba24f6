"""Collects the signs of a crash in a job's output, and picks the one that says most."""

from collections import deque
from typing import Any

from meters.logs._files.crash_signs import CLOSED_BY_TORCHRUN, SIGN_HINTS, CrashSign, Priority, read_sign
from meters.logs._files.lines import decode_line
from meters.logs._files.tracebacks import HEADER_HINT, LOOK_BACK, TracebackReader

_NUMERIC = b"0123456789.,-"  # No hint has these, and without them most logs are far shorter to search.
_MAX_SIGNS = 10_000
_MAX_WORKERS = 1024
_MAX_LINE_LENGTH = 4096
_MAX_LINES_OVERTAKEN = 50  # By how much one rank's error may come before another rank's last record.


class Crashes:
    def __init__(self) -> None:
        self._signs: deque[CrashSign] = deque(maxlen=_MAX_SIGNS)
        self._tracebacks = TracebackReader(self._signs)
        self._closed_workers: deque[str] = deque(maxlen=_MAX_WORKERS)
        self._last_lines: list[bytes] = []

    def __getstate__(self) -> dict[str, Any]:
        """Plain tuples, so that a stored log doesn't depend on how it was read."""
        return {"_found": [(line, quote, int(priority)) for line, quote, priority in self._signs]}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Crashes.__init__(self)
        for line, quote, *priority in state["_found"]:  # Earlier releases stored no priority.
            self._signs.append(CrashSign(line, quote, *map(Priority, priority)))

    def read(self, first: int, lines: list[bytes]) -> None:
        """Take consecutive lines, of which the first has the number `first`."""
        words = b"".join(lines).translate(None, _NUMERIC)
        hints = [hint for hint in (HEADER_HINT, *SIGN_HINTS) if hint in words]
        if hints or self._tracebacks.is_inside(first):
            hinted = {index for hint in hints for index, line in enumerate(lines) if hint in line}
            for index, line in enumerate(lines):
                if index in hinted or self._tracebacks.is_inside(first + index):
                    self._read_line(first + index, line, self._lines_above(lines, index))
        self._last_lines = self._lines_above(lines, len(lines))

    def between(self, after: int, before: float) -> str | None:
        """What ended the run whose last record is on line `after`, if the lines up to `before` say.

        That line counts too, since a kill's message goes on where the last one wasn't ended.
        """
        signs = [sign for sign in self._signs if after <= sign.line < before]
        if not signs:
            return None
        priority = max(sign.priority for sign in signs)
        if priority <= Priority.AFTERMATH and (cause := self._cause_just_above(after)):
            return cause
        quotes = [sign.quote for sign in signs if sign.priority == priority]
        # One failure sets off others, so the first counts. But a program outlives a handled exception.
        return quotes[-1 if priority == Priority.MAYBE_HANDLED else 0]

    def _cause_just_above(self, line: int) -> str | None:
        """Ranks' lines may arrive out of order, as under `torchrun --tee`."""
        above = [sign for sign in self._signs if line - _MAX_LINES_OVERTAKEN <= sign.line < line]
        # The crash of an earlier attempt is followed by its own launcher's report.
        return above[-1].quote if above and above[-1].priority == Priority.CAUSE else None

    def _lines_above(self, lines: list[bytes], index: int) -> list[bytes]:
        return (self._last_lines + lines[max(index - LOOK_BACK, 0) : index])[-LOOK_BACK:]

    def _read_line(self, number: int, line: bytes, above: list[bytes]) -> None:
        text = _shown_text(line)
        if HEADER_HINT in line and self._tracebacks.begin(number, text, list(map(_shown_text, above))):
            return
        if closed := CLOSED_BY_TORCHRUN.search(text):
            self._closed_workers.append(closed["pid"])
        elif not self._tracebacks.read(number, text) and (
            sign := read_sign(number, text, self._closed_workers)
        ):
            self._signs.append(sign)


def _shown_text(line: bytes) -> str:
    """What follows a progress bar's last redrawing. Of a long line, both ends, which bounds the matching."""
    line = line.rstrip().rpartition(b"\r")[2]
    if len(line) > _MAX_LINE_LENGTH:
        line = line[: _MAX_LINE_LENGTH // 2] + b" " + line[-_MAX_LINE_LENGTH // 2 :]
    return decode_line(line).rstrip()
