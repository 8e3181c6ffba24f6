"""Standard output, which may be closed under a running job, as by `| head`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from meters._errors import warn
from meters.schemas import Record

_warned_about: object = None


@contextmanager
def surviving_stdout() -> Iterator[None]:
    """Turn a failure to write to standard output into one warning."""
    global _warned_about
    try:
        yield
    except (OSError, ValueError) as error:
        if isinstance(error, BrokenPipeError):
            discard_stdout()
        if _warned_about is not sys.stdout:
            _warned_about = sys.stdout
            warn(f"can't write records to stdout ({error}); training goes on without them")


def discard_stdout() -> None:
    """A broken pipe never mends, and Python would fail on it again when it flushes at exit."""
    with suppress(OSError, ValueError, AttributeError), open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), sys.stdout.fileno())


def print_json(record: Record) -> None:
    """The default sink."""
    line, stream = record.to_json() + "\n", sys.stdout
    if stream is None:
        return
    with surviving_stdout():
        if line.isascii() or not hasattr(stream, "buffer"):
            stream.write(line)
        else:  # A line is UTF-8 whatever the locale.
            stream.flush()
            stream.buffer.write(line.encode())
        stream.flush()
