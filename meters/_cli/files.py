"""The command's inputs and outputs."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from tempfile import TemporaryDirectory

from meters.logs._source import OnRead

_PATIENCE = 0.5  # Seconds of reading before a progress bar shows.


@contextmanager
def reading(paths: Sequence[str]) -> Iterator[OnRead | None]:
    """At a terminal, show the progress of a long read."""
    sizes = [0 if path == "-" else os.stat(os.path.expanduser(path)).st_size for path in paths]
    if not sys.stderr.isatty():
        yield None
        return
    from rich.console import Console
    from rich.progress import BarColumn, DownloadColumn, Progress, TimeRemainingColumn

    columns = "reading", BarColumn(), DownloadColumn(binary_units=True), TimeRemainingColumn()
    console = Console(stderr=True, soft_wrap=True)
    bar = Progress(*columns, console=console, transient=True, redirect_stdout=sys.stdout.isatty())
    task, began = bar.add_task("", total=sum(sizes) if all(sizes) else None), time.monotonic()

    def on_read(size: int) -> None:
        bar.advance(task, size)
        if time.monotonic() - began >= _PATIENCE:
            bar.start()

    try:
        yield on_read
    finally:
        if bar.live.is_started:
            bar.stop()


@contextmanager
def writing(output: str, inputs: Sequence[str], endings: tuple[str, ...]) -> Iterator[str]:
    """A path to write to, which becomes `output` once it is whole."""
    ending = os.path.splitext(output)[1].lower()
    if ending not in endings:
        raise ValueError(f"the output must end in {', '.join(endings)}, which {output} doesn't")
    for path in inputs:
        with suppress(OSError):
            given = os.fstat(sys.stdin.fileno()) if path == "-" else os.stat(os.path.expanduser(path))
            if os.path.samestat(given, os.stat(output)):
                raise ValueError(f"the output {output} is also an input; choose another name")
    folder = os.path.dirname(os.path.abspath(output))
    os.makedirs(folder, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".meters-") as scratch:
        yield (partial := os.path.join(scratch, f"output{ending}"))
        os.replace(partial, output)
