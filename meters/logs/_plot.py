"""Curves of a log: a panel for each key, train and val together, and a colour for each run."""

import io
import os
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from meters._errors import require
from meters.logs._best import bests, val_sets
from meters.logs._display import shown
from meters.logs._runs import Run, shared_unit
from meters.logs._store import Store
from meters.logs._table import Column, Floats, Table
from meters.schemas._records import is_measurement

_UNITS = {"eta": "s", "dt": "s", "time_diff": "s", "gpu_mem": "GiB", "gpu_reserved": "GiB", "ram_used": "GiB"}


class _Curve(NamedTuple):
    x: Floats
    y: Floats
    attempt: Column

    def at(self, rows: Column) -> "_Curve":
        """Those of these rows that have a value: a key may be logged only now and then."""
        rows = rows[~np.isnan(self.y[rows])]
        return _Curve(self.x[rows], self.y[rows], self.attempt[rows])

    def restarts(self) -> Column:
        return np.flatnonzero(np.diff(self.attempt)) + 1

    def broken(self) -> tuple[Floats, Floats]:
        """With a gap at each restart, so that no line runs backwards."""
        return np.insert(self.x, self.restarts(), np.nan), np.insert(self.y, self.restarts(), np.nan)


def plot(store: Store, attempts: Column, keys: Sequence[str]) -> Any:
    runs = [Run(store, file) for file in range(len(store.files))]
    found = {run: bests(run.val) for run in runs}
    mains = [best.key for each in found.values() for best in each]
    keys, unit = (
        _checked_keys(keys, [table for run in runs for table in run.tables], mains),
        shared_unit(runs),
    )

    def curve(run: Run, table: Table, key: str) -> _Curve:
        return _Curve(run.places(table, unit), table.numbers(key), attempts[table.order])

    columns = min(len(keys), 3)
    rows = -(len(keys) // -columns)
    figure = _figure_class()(figsize=(5.5 * columns, 3.8 * rows), dpi=110, layout="constrained")
    for index, key in enumerate(keys, 1):
        axes = figure.add_subplot(rows, columns, index, sharex=figure.axes[0] if figure.axes else None)
        for file, (run, prefix) in enumerate(zip(runs, _run_names(store.files), strict=True)):
            train = run.iterations if key in run.iterations else run.epochs
            _draw_train(axes, curve(run, train, key), f"C{file}", f"{prefix}train")
            val = curve(run, run.val, key)
            for number, (name, own) in enumerate(val_sets(run.val).items()):
                colour = f"C{file}" if len(runs) > 1 else f"C{number + 1}"
                label = f"{prefix}{run.val.blocks[0].kind.partition('_')[0]} {shown(name or '')}".strip()
                _draw_val(axes, val.at(own), colour, "os^Dv"[number % 5], label)
                for best in found[run]:
                    if best.name == name and not np.isnan(val.y[best.row]):
                        _mark_best(axes, val.x[best.row], val.y[best.row], colour, best.key)
        _label(axes, unit, key)
    return figure


def _checked_keys(keys: Sequence[str], tables: Sequence[Table], mains: Sequence[str]) -> Sequence[str]:
    def has(key: str) -> bool:
        return any(key in table and not np.isnan(table.numbers(key)).all() for table in tables)

    def known() -> list[str]:
        """This reads every column, so it is only for an error, or a log with no usual key."""
        every = dict.fromkeys(key for table in tables for key in table.keys)
        return sorted(filter(has, every), key=lambda key: not is_measurement(key))

    for key in keys:
        if not isinstance(key, str):
            raise TypeError(f"keys are strings, as in plot('loss', 'top1_err'), not {key!r}")
        if not has(key):
            raise ValueError(
                f"the log has no numbers under {key!r} to plot; it has {shown(', '.join(known()[:30]))}"
            )
    keys = (
        keys
        or [key for key in dict.fromkeys(["loss", *mains[:1]]) if has(key)]
        or list(filter(is_measurement, known()))[:2]
    )
    if not keys:
        raise ValueError("the log has no train records and no val or test epochs with numbers to plot")
    return keys


def _draw_train(axes: Any, whole: _Curve, colour: str, label: str) -> None:
    raw = whole.at(np.arange(len(whole.x)))
    if not (points := len(raw.x)):
        return
    reach = max(points // 50, points >= 20)  # About a 25th of the points under each mean.
    smooth = np.concatenate([_smoothed(part, reach) for part in np.split(raw.y, raw.restarts())])
    axes.plot(*raw.broken(), color=colour, alpha=0.25, linewidth=0.8)
    axes.plot(*raw._replace(y=smooth).broken(), color=colour, marker="." if points < 20 else "", label=label)
    for place in np.unique(whole.x[whole.restarts()]):
        axes.axvline(place, color="0.4", linestyle=":", linewidth=1, label="restart")


def _draw_val(axes: Any, curve: _Curve, colour: str, marker: str, label: str) -> None:
    if len(curve.x):
        x, y = curve.broken()
        # Val sets without names share their epochs, and a line would zigzag between them.
        style = marker if (np.diff(x) == 0).any() else f"{marker}--"
        axes.plot(x, y, style, color=colour, markersize=3, linewidth=1.1, label=label)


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


def _smoothed(y: Floats, reach: int) -> Floats:
    """A centred mean. It narrows at the start, where curves are steep."""
    index, sums = np.arange(len(y)), np.append(0, np.cumsum(y))
    low = index - np.minimum(reach, index)
    high = np.minimum(2 * index - low + 1, len(y))
    means: Floats = (sums[high] - sums[low]) / (high - low)
    return means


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
