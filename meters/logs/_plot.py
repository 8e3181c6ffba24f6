"""Curves of a log: a panel for each key, train and val together, and a colour for each run."""

import io
import os
from collections.abc import Sequence
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np

from meters._errors import require
from meters.logs._best import bests, val_sets, val_table
from meters.logs._display import shown
from meters.logs._store import Store
from meters.logs._table import Column, Floats, Table
from meters.schemas._records import is_measurement

_UNITS = {"eta": "s", "dt": "s", "time_diff": "s", "gpu_mem": "GiB", "gpu_reserved": "GiB", "ram_used": "GiB"}


def plot(store: Store, attempts: Column, keys: Sequence[str]) -> Any:
    iterations, epochs, val = Table(store, ["train_iter"]), Table(store, ["train_epoch"]), val_table(store)
    tables = iterations, epochs, val
    found = [best for file in np.unique(val.files) for best in bests(val, np.flatnonzero(val.files == file))]
    keys = _checked_keys(keys, tables, [best.key for best in found])
    unit, places = _places(iterations, epochs, val)

    columns = min(len(keys), 3)
    rows = -(len(keys) // -columns)
    figure = _figure_class()(figsize=(5.5 * columns, 3.8 * rows), dpi=110, layout="constrained")
    runs = _run_names(store.files)
    for index, key in enumerate(keys, 1):
        axes = figure.add_subplot(rows, columns, index, sharex=figure.axes[0] if figure.axes else None)
        colours = cycle(f"C{number}" for number in range(10))
        train = iterations if key in iterations else epochs
        for file, run in enumerate(runs):
            colour = next(colours)
            own = np.flatnonzero(train.files == file)
            x, attempt = places[train][own], attempts[train.order[own]]
            _draw_train(axes, x, train.numbers(key)[own], attempt, colour, f"{run}train")
            for number, (name, own) in enumerate(val_sets(val, np.flatnonzero(val.files == file)).items()):
                colour = next(colours) if number or len(runs) == 1 else colour
                x, y, phase = places[val][own], val.numbers(key)[own], val.blocks[0].kind.partition("_")[0]
                if not np.isnan(y).all():
                    label = f"{run}{phase} {shown(name or '')}".strip()
                    x, y = _broken(x, y, attempts[val.order[own]])
                    # Val sets without names share their epochs, and a line would zigzag between them.
                    style = "o" if (np.diff(x) == 0).any() else "o--"
                    axes.plot(x, y, style, color=colour, markersize=3, linewidth=1.1, label=label)
                    for best in (best for best in found if best.row in own):
                        _mark_best(axes, places[val][best.row], val.numbers(key)[best.row], colour, best.key)
        _label(axes, unit, key)
    return figure


def _checked_keys(keys: Sequence[str], tables: Sequence[Table], mains: Sequence[str]) -> Sequence[str]:
    def has(key: str) -> bool:
        return any(key in table and not np.isnan(table.numbers(key)).all() for table in tables)

    known = list(
        dict.fromkeys(key for table in tables for key in table.keys if is_measurement(key) and has(key))
    )
    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"keys are strings, as in plot('loss', 'top1_err'), not {key!r}")
        if not has(key):
            raise ValueError(
                f"the log has no numbers under {key!r} to plot; it has {shown(', '.join(known[:30]))}"
            )
    keys = keys or [key for key in dict.fromkeys(["loss", *mains[:1]]) if has(key)] or known[:2]
    if not keys:
        raise ValueError("the log has no train records and no val or test epochs with numbers to plot")
    return keys


def _places(iterations: Table, epochs: Table, val: Table) -> tuple[str, dict[Table, Floats]]:
    """The unit of the x axis, and each row's place on it."""
    train = iterations if len(iterations) else epochs
    leader = train if len(train) else val
    epoch, iteration = leader.numbers("epoch"), leader.numbers("iter")
    if leader is iterations:
        totals = leader.numbers("epoch_iters")
        longest = np.fmax.reduce(iteration, initial=1)
        within = np.minimum(iteration / np.where(totals > 0, totals, longest), 1)
        # MMEngine's `iter` is its step over the run, and no place within an epoch.
        by_epoch = (epoch > 1).any() and not np.array_equal(iteration, leader.numbers("step"))
        epoch = epoch - 1 + within if by_epoch or np.isnan(leader.numbers("step")).all() else epoch * np.nan
    choices = {"epoch": epoch, "step": leader.numbers("step"), "iteration": iteration}
    unit = next((unit for unit, x in choices.items() if len(x) and not np.isnan(x).any()), "record")
    places = {leader: choices.get(unit, np.arange(1.0, len(leader) + 1))}
    for table in {iterations, epochs, val} - {leader}:
        # A record that doesn't give its place has that of the train record before it.
        following = leader.order.searchsorted(table.order)
        before, after = (
            np.append(0.0, places[leader])[following],
            np.append(places[leader], np.inf)[following],
        )
        own = table.numbers(unit)
        trusted = ~np.isnan(own) if unit == "epoch" else (before <= own) & ((own <= after) | (after < before))
        places[table] = np.where(trusted, own, before)
    return unit, places


def _draw_train(axes: Any, x: Floats, y: Floats, attempt: Column, colour: str, label: str) -> None:
    if np.isnan(y).all():
        return
    starts = np.flatnonzero(np.diff(attempt)) + 1
    axes.plot(*_broken(x, y, attempt), color=colour, alpha=0.25, linewidth=0.8)
    smooth = np.concatenate([_smoothed(part) for part in np.split(y, starts)])
    axes.plot(*_broken(x, smooth, attempt), color=colour, marker="." if len(x) < 20 else "", label=label)
    for place in np.unique(x[starts]):
        axes.axvline(place, color="0.4", linestyle=":", linewidth=1, label="restart")


def _mark_best(axes: Any, x: float, y: float, colour: str, key: str) -> None:
    style = {"markersize": 13, "markeredgecolor": "black", "markeredgewidth": 0.6, "zorder": 5}
    axes.plot([x], [y], "*", color=colour, label=f"best epoch, by {shown(key)}", **style)


def _label(axes: Any, unit: str, key: str) -> None:
    measure = "%" if key.endswith(("_err", "_acc")) else "s" if key.startswith("dt_") else _UNITS.get(key)
    axes.set_xlabel(unit)
    # A dollar sign in a key or a file name is no TeX.
    axes.set_ylabel(shown(key) + (f" ({measure})" if measure else ""), parse_math=False)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    lines = {line.get_label(): line for line in axes.lines if not line.get_label().startswith("_child")}
    legend = axes.legend(lines.values(), [""] * len(lines), fontsize="small", loc="best")
    for text, label in zip(legend.get_texts(), lines, strict=True):
        text.set(text=label, parse_math=False)


def _broken(x: Floats, y: Floats, attempt: Column) -> tuple[Floats, Floats]:
    """With a gap at each restart, so that no line runs backwards."""
    starts = np.flatnonzero(np.diff(attempt)) + 1
    return np.insert(x, starts, np.nan), np.insert(y, starts, np.nan)


def _smoothed(y: Floats) -> Floats:
    """A centred mean over a 25th of the points. It narrows at the start, where curves are steep."""
    index, good = np.arange(len(y)), ~np.isnan(y)
    reach = np.minimum(max(len(y) // 50, len(y) >= 20), index)
    sums, counts = np.append(0, np.cumsum(np.where(good, y, 0))), np.append(0, np.cumsum(good))
    low, high = index - reach, np.minimum(index + reach + 1, len(y))
    return np.where(good, (sums[high] - sums[low]) / np.maximum(counts[high] - counts[low], 1), np.nan)


def _run_names(files: Sequence[str]) -> list[str]:
    """What tells the files apart, as the start of a label."""
    if len(files) == 1:
        return [""]
    paths = [os.path.abspath(file) for file in files]
    if len(set(map(os.path.basename, paths))) == 1:
        paths = list(map(os.path.dirname, paths))
    shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    return [f"{shown(os.path.relpath(path, shared))}: " for path in paths]


@cache
def _figure_class() -> Any:
    class Figure(require("matplotlib.figure", "notebook").Figure):  # type: ignore[misc]
        """Made without pyplot, so it opens no window and is freed like any object. Jupyter shows it."""

        def _repr_png_(self) -> bytes:
            buffer = io.BytesIO()
            self.savefig(buffer, format="png")
            return buffer.getvalue()

    return Figure
