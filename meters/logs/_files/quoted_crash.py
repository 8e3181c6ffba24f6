"""A crash that a log doesn't show itself, and that the job's output does."""

import sys

from meters.logs._files.crash_signs import CrashSign
from meters.logs._files.crashes import Crashes


class QuotedCrash(Crashes):
    def __init__(self, quote: str) -> None:
        super().__init__()
        self._signs.append(CrashSign(sys.maxsize, quote))  # After the log's last line.
