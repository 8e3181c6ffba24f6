"""`meters watch` on a screen, or as plain lines."""

import math
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Any

import numpy as np

from meters._display import display_text, seconds
from meters.logs._follow import RunView
from meters.logs._render.curves import inlier_range
from meters.logs._watch import LogWatcher
from meters.schemas._fields import write_progress

_BLOCKS = "▁▂▃▄▅▆▇█"
_STYLES = {
    "crashed": "bold red",
    "hung": "bold red",
    "diverged": "bold red",
    "stopped": "yellow",
    "running": "cyan",
    "waiting": "dim",
}
_TITLES = ("status", "progress", "loss", "pace", "eta", "age")
_MIN_SPARE_WIDTH = 20
_MAX_FINDINGS = 3  # The latest of each run.


def follow(watch: LogWatcher, interval: float, once: bool) -> None:
    polls = _polls(watch, interval, once)
    if sys.stdout.isatty():
        _draw(polls)
    else:
        _print(polls)


def _polls(watch: LogWatcher, interval: float, once: bool) -> Iterator[Mapping[str, RunView]]:
    yield watch.poll()
    while not once:
        time.sleep(interval)
        yield watch.poll()


def _print(polls: Iterator[Mapping[str, RunView]]) -> None:
    """Print a line whenever a run's status or position changes, and one for each new finding."""
    last: dict[str, object] = {}
    printed: set[tuple[object, ...]] = set()
    for views in polls:
        for name, view in views.items():
            if last.get(name) != (state := (view.status, view.position, view.note)):
                last[name] = state
                labelled = zip(("", "", "loss ", "", "eta ", "age "), _cells(view), strict=True)
                parts = [label + cell for label, cell in labelled if cell]
                print(
                    display_text(f"{name}: {', '.join([*parts, view.note] if view.note else parts)}"),
                    flush=True,
                )
            for finding in view.findings:
                # Other messages change with every record, and a stall's only as more ranks tell of it.
                identity = (name, *(finding if finding.kind == "stall" else finding[:4]))
                if identity not in printed:
                    printed.add(identity)
                    print(display_text(f"{name}: {finding.message}"), flush=True)


def _draw(polls: Iterator[Mapping[str, RunView]]) -> None:
    from rich.console import Console
    from rich.live import Live

    console = Console(highlight=False)
    with Live(console=console, auto_refresh=False) as live:
        for views in polls:
            live.update(_screen(views, console.width), refresh=True)


def _screen(views: Mapping[str, RunView], width: int) -> Any:
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    columns = dict(zip(_TITLES, zip(*map(_cells, views.values()), strict=True), strict=True))
    names = list(map(display_text, views))

    def spare_width() -> int:
        """The width left for the names and the sparklines."""
        return width - sum(max(map(len, (title, *cells))) + 2 for title, cells in columns.items()) - 2

    if spare_width() < _MIN_SPARE_WIDTH:
        columns["progress"] = tuple(" ".join(cell.split()[:2]) for cell in columns["progress"])
    for title in ("eta", "pace", "age"):
        if spare_width() < _MIN_SPARE_WIDTH:
            del columns[title]
    longest = min(max(map(len, ("run", *names))), max(spare_width() - 8, 4))
    table, notes = Table(box=None, pad_edge=False), []
    for title in ("run", *columns, "curve"):
        table.add_column(title, no_wrap=True)
    for name, view, status, *cells in zip(names, views.values(), *columns.values(), strict=True):
        short = name if len(name) <= longest else f"…{name[1 - longest :]}"
        losses = sparkline(view.losses, min(max(spare_width() - longest, 1), 40))
        table.add_row(Text(short), Text(status, _STYLES.get(status, "green")), *map(Text, cells), losses)
        lines = [(each.message, _STYLES.get(each.kind, "yellow")) for each in view.findings[-_MAX_FINDINGS:]]
        lines += [(view.note, "dim")] if view.note else []
        notes += [Text.assemble((f"{name}: ", "bold"), (display_text(text), style)) for text, style in lines]
    return Group(table, *([Text()] if notes else []), *notes)


def _cells(view: RunView) -> list[str]:
    step, epoch, iteration, max_epoch, epoch_iters, _ = view.position
    progress = [] if epoch is None else [f"epoch {write_progress(epoch, max_epoch)}"]
    if step is not None or iteration is not None:
        progress.append(
            f"iter {write_progress(iteration, epoch_iters)}"
            if iteration and not step
            else f"step {step or 0:,}"
        )
    return [
        view.status,
        " ".join(progress),
        display_text(float(view.losses[-1])) if view.losses else "",
        "" if view.step_time is None else f"{seconds(float(f'{view.step_time:.3g}'))}/it",
        "" if view.eta is None else str(timedelta(seconds=round(max(view.eta, 0)))),
        "" if view.age is None else _age(view.age),
    ]


def _age(age: float) -> str:
    size, unit = next(
        each for each in ((86_400, "d"), (3600, "h"), (60, "m"), (0, "s")) if age >= 2 * each[0]
    )
    return f"{age // (size or 1):.0f}{unit}"


def sparkline(losses: Sequence[float], width: int) -> str:
    """One block character for each bucket of losses, or `!` if none in it is finite."""
    buckets = np.array_split(np.array(losses, float), min(width, len(losses))) if losses else []
    levels = np.array([np.nanmedian(each) if np.isfinite(each).any() else math.nan for each in buckets])
    low, high = inlier_range([levels[np.isfinite(levels)]])
    heights = np.clip((levels - low) / (high - low or 1), 0, 1) * (len(_BLOCKS) - 1)
    return "".join("!" if math.isnan(height) else _BLOCKS[round(height)] for height in heights)
