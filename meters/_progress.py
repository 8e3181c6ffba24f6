"""A progress bar on standard error, for work that takes a while."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_PATIENCE = 0.3  # Seconds before the bar shows.
_FRAME = 0.1  # Seconds between drawings. No thread draws: it would disturb timings, and a DataLoader's fork.


@contextmanager
def progress(label: str, total: int | None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Gives a function that advances the bar. Away from a terminal there is no bar."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda amount: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    bar = Progress(
        *(
            label,
            BarColumn(),
            DownloadColumn(True) if in_bytes else MofNCompleteColumn(),
            TimeRemainingColumn(),
        ),
        console=Console(stderr=True, soft_wrap=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )
    task, due = bar.add_task("", total=total), time.monotonic() + _PATIENCE

    def advance(amount: int) -> None:
        nonlocal due
        bar.advance(task, amount)
        if time.monotonic() >= due:
            due = time.monotonic() + _FRAME
            bar.start()
            bar.refresh()

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
