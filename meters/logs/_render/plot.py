"""Curves in matplotlib: a panel for each key, train and val together, and a colour for each run or group."""

import io
from collections.abc import Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from meters._display import display_text
from meters._errors import require, whole_number
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.x_axis import shared_unit
from meters.logs._render.curves import Curve, Curves, axis_label, checked_keys, inlier_range, mean_and_std
from meters.logs._table.table import Floats

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_POINTS = 4000
_FEW_RUNS = 4  # With more runs, only smoothed curves are drawn, and restarts aren't marked.
_LEGEND_ROWS, _MAX_LEGEND_ENTRIES = 18, 72
_MAX_LABEL, _MAX_GROUP_LABEL = 48, 200  # A group's label is its settings, which a cut would falsify.


def plot(
    groups: Mapping[str, Sequence[Contents]],
    keys: Sequence[str],
    *,
    x: str | None,
    log_y: bool,
    smooth: int | None,
    with_bands: bool = False,
) -> "Figure":
    """Each group gets a colour. Without `with_bands`, each group holds one run."""
    if smooth is not None and not isinstance(smooth, bool):
        smooth = whole_number("smooth", smooth, 0)
    curves = {name: list(map(Curves, files)) for name, files in groups.items()}
    runs = [run for group in curves.values() for run in group]
    keys, unit = checked_keys(keys, runs), shared_unit([run.axis for run in runs], x)
    columns = min(len(keys), 3)
    rows = -(len(keys) // -columns)
    figure: Figure = _figure_class()(figsize=(5.2 * columns, 3.8 * rows), dpi=110, layout="constrained")
    colour_entries: dict[str, Any] = {}
    style_entries: dict[str, Any] = {}
    for index, key in enumerate(keys, 1):
        axes = figure.add_subplot(rows, columns, index, sharex=figure.axes[0] if figure.axes else None)
        panel = _Panel(axes, key, unit, None if smooth is True else smooth, len(curves))
        for (name, group), colour in zip(curves.items(), colours(len(curves)), strict=True):
            if with_bands:
                panel.draw_group(display_text(name), group, colour)
            else:
                panel.draw_run(display_text(name), group[0], colour)
        panel.finish(log_y)
        colour_entries, style_entries = (
            colour_entries | panel.colour_entries,
            style_entries | panel.style_entries,
        )
    _add_legend(figure, colour_entries | style_entries, _MAX_GROUP_LABEL if with_bands else _MAX_LABEL)
    return figure


class _Panel:
    def __init__(self, axes: Any, key: str, unit: str, smooth: int | None, runs: int) -> None:
        self._axes, self._key, self._unit, self._smooth, self._runs = axes, key, unit, smooth, runs
        self._drawn: list[tuple[Floats, Floats, str]] = []
        # The legend's entries: first what the colours stand for, and then the styles and marks.
        self.colour_entries: dict[str, Any] = {}
        self.style_entries: dict[str, Any] = {}

    def draw_run(self, name: str, run: Curves, colour: str) -> None:
        axes, key, unit, prefix = self._axes, self._key, self._unit, f"{name}: " if name else ""
        is_alone, is_crowded = self._runs == 1, self._runs > _FEW_RUNS
        val = list(run.val(key, unit))
        train = run.train(key, unit)
        style: dict[str, Any]
        if len(train.x):
            if not is_crowded:
                self._line(train, colour, alpha=0.25, linewidth=0.8)
            style = {"alpha": 0.35 if val else 1, "linewidth": 1} if is_crowded else {}
            marker = "." if len(train.x) < 20 and not is_crowded else ""
            self._line(train.smoothed(self._smooth), colour, label=f"{prefix}train", marker=marker, **style)
            self._add_style_entry("train", color="0.3", **style)
        set_colours = {}
        for number, (set_name, curve) in enumerate(val):
            set_colours[set_name] = own = f"C{number % 9 + 1}" if is_alone else colour
            # Val sets without names share their epochs, and a line would zigzag between them.
            style = {"marker": "os^Dv"[number % 5], "markersize": 3, "linewidth": 1.1}
            style["linestyle"] = "" if (np.diff(curve.with_gaps()[0]) == 0).any() else "--"
            label = f"{run.val_name} {display_text(set_name or '')}".strip()
            self._line(curve, own, label=prefix + label, **style)
            self._add_style_entry(label, color="0.3", **style)
        for set_name, by, x, y in run.best_points(key, unit):
            style = {
                "markersize": 8 if is_crowded else 13,
                "markeredgecolor": "black",
                "markeredgewidth": 0.6,
            }
            self._mark(
                f"best epoch, by {display_text(by)}",
                [x],
                [y],
                "*",
                set_colours.get(set_name, colour),
                **style,
            )
        at_the_top = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        if len(nans := run.nans(key, unit)):
            self._mark(
                "NaN or infinite", nans, np.ones(len(nans)), "x", "C3" if is_alone else colour, **at_the_top
            )
        if len(restarts := run.restarts(unit)) and not is_crowded:
            heights = np.tile([0, 1, np.nan], len(restarts))
            self._mark("restart", restarts.repeat(3), heights, ":", "0.4", linewidth=1, **at_the_top)
        if not is_alone:
            self.colour_entries[name] = _handle(color=colour, linewidth=3)

    def draw_group(self, name: str, runs: Sequence[Curves], colour: str) -> None:
        sets: dict[str, list[Curve]] = {}
        for run in runs:
            sets.setdefault("train", []).append(run.train(self._key, self._unit).smoothed(self._smooth))
            for set_name, curve in run.val(self._key, self._unit):
                sets.setdefault(f"{run.val_name} {display_text(set_name or '')}".strip(), []).append(curve)
        for number, (label, every) in enumerate(sets.items()):
            if curves := [curve for curve in every if len(curve.x)]:
                x, mean, deviation = mean_and_std(curves)
                style = (
                    {"linestyle": "--", "marker": "os^Dv"[(number - 1) % 5], "markersize": 3}
                    if number
                    else {}
                )
                self._axes.fill_between(
                    x, mean - deviation, mean + deviation, color=colour, alpha=0.15, linewidth=0
                )
                self._line(Curve(x, mean, np.zeros(len(x))), colour, label=f"{name}: {label}", **style)
                self.style_entries.setdefault(label, _handle(color="0.3", **style))
        self.colour_entries[name] = _handle(color=colour, linewidth=3)

    def finish(self, log_y: bool) -> None:
        axes = self._axes
        if log_y:
            axes.set_yscale("log", nonpositive="mask")
        else:
            self._leave_outliers_out()
        axes.set_xlabel(axis_label(self._unit))
        if self._unit != "elapsed":
            axes.xaxis.set_major_locator(
                require("matplotlib.ticker", "notebook").MaxNLocator(
                    "auto", integer=True, steps=[1, 2, 5, 10]
                )
            )
        # A dollar sign in a key or a file name is no TeX.
        axes.set_ylabel(axis_label(self._key), parse_math=False)
        axes.grid(alpha=0.25)
        axes.spines[["top", "right"]].set_visible(False)

    def _leave_outliers_out(self) -> None:
        low, high = inlier_range([y for _, y, _ in self._drawn])
        if all(((y >= low) & (y <= high)).all() for _, y, _ in self._drawn):
            return
        margin = 0.05 * (high - low or abs(high) or 1)
        self._axes.set_ylim(low - margin, high + margin)
        for x, y, colour in self._drawn:
            for off, edge, marker in (
                (y > high + margin, high + margin, "^"),
                (y < low - margin, low - margin, "v"),
            ):
                if off.any():
                    marks = x[off][:: off.sum() // 50 + 1]
                    self._mark(
                        "off the scale", marks, np.full(len(marks), edge), marker, colour, clip_on=False
                    )

    def _line(self, curve: Curve, colour: str, **style: Any) -> None:
        curve = curve.downsampled(_MAX_POINTS)
        [line] = self._axes.plot(*curve.with_gaps(), color=colour, **style)
        self._drawn.append((curve.x, curve.y, colour))
        if self._runs == 1 and "label" in style:
            self.colour_entries[style["label"]] = line

    def _mark(self, label: str, x: Any, y: Any, shape: str, colour: str, **style: Any) -> None:
        [line] = self._axes.plot(x, y, shape, color=colour, label=label, zorder=5, **style)
        neutral = _handle(color="0.6", marker=line.get_marker(), linestyle=line.get_linestyle(), markersize=8)
        self.style_entries.setdefault(label, line if self._runs == 1 else neutral)

    def _add_style_entry(self, label: str, **style: Any) -> None:
        """Among several runs, a colour stands for the run, and a style for the phase."""
        if self._runs > 1:
            self.style_entries.setdefault(label, _handle(**style))


def colours(count: int) -> list[str]:
    """Matplotlib's ten; for more runs a spectrum, so that neighbours in a sweep look alike."""
    if count <= 10:
        return [f"C{index}" for index in range(count)]
    matplotlib = require("matplotlib", "notebook")
    return [
        matplotlib.colors.to_hex(each)
        for each in matplotlib.colormaps["turbo"](np.linspace(0.03, 0.97, count))
    ]


def _handle(**style: Any) -> Any:
    return require("matplotlib.lines", "notebook").Line2D([], [], **style)


def _add_legend(figure: Any, entries: dict[str, Any], longest: int) -> None:
    """Put the legend beside the panels, and widen the figure so that they keep their size."""
    labels = [
        label if len(label) <= longest else f"{label[:20]}…{label[21 - longest :]}" for label in entries
    ]
    handles = list(entries.values())
    if len(labels) > _MAX_LEGEND_ENTRIES:
        hidden = slice(_MAX_LEGEND_ENTRIES - 7, -6)
        labels[hidden], handles[hidden] = [f"and {len(labels[hidden])} more"], [_handle(linestyle="")]
    columns = -(len(labels) // -_LEGEND_ROWS) or 1
    legend = figure.legend(
        handles, [""] * len(labels), loc="outside right upper", fontsize="small", ncols=columns, frameon=False
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set(text=label, parse_math=False)
    figure.set_figwidth(figure.get_figwidth() + columns * (0.6 + 0.07 * max(map(len, labels), default=0)))


@cache
def _figure_class() -> Any:
    class Figure(require("matplotlib.figure", "notebook").Figure):  # type: ignore[misc]
        """Made without pyplot, so it opens no window and is freed like any object. Jupyter shows it."""

        def _repr_png_(self) -> bytes:
            buffer = io.BytesIO()
            self.savefig(buffer, format="png")
            return buffer.getvalue()

    return Figure
