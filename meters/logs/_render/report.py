"""The report: one HTML page about some runs, which needs no network and no Python."""

import json
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from meters._display import Grid, as_html, display_text
from meters._errors import require
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.ranking import rankings
from meters.logs._analysis.run_table import RunEntry, differing_keys, run_rows
from meters.logs._analysis.summary import best_text
from meters.logs._analysis.x_axis import shared_unit
from meters.logs._files.lines import Problem
from meters.logs._render.curves import Curve, Curves, axis_label, checked_keys, inlier_range
from meters.logs._render.text_tables import grid

_MAX_PAGE_POINTS = 120_000  # On the whole page, at about 17 bytes each. Plotly's own script takes 5 MB.
_TRAIN_ONLY_KEYS = ("loss_max", "lr", "grad_norm", "dt")
_PANEL_HEIGHT = 330

# The Content-Security-Policy blocks every request, whatever text a log holds.
_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:">
<link rel="icon" href="data:,"><title>{title}</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; color: #222 }}
body {{ max-width: 1280px; margin: 2em auto; padding: 0 1em }}
section {{ overflow-x: auto }}
table {{ border-collapse: collapse; font-variant-numeric: tabular-nums }}
th, td {{ padding: .25em 1em .25em 0; border-bottom: 1px solid #ddd; vertical-align: top }}
td:first-child {{ white-space: nowrap }}
p {{ color: #555 }}
</style></head><body><h1>{title}</h1>
{body}
</body></html>
"""


def report(
    runs: Mapping[str, Contents],
    entries: Sequence[RunEntry],
    problems: Sequence[Problem],
    stale: float | None,
) -> str:
    findings = [(name, each.message) for name, run in runs.items() for each in run.health(stale).findings]
    unread = [(each.file, each.line or None, each.reason) for each in problems[:100]]
    body = [
        *_winner(entries),
        *_section("Runs", grid(run_rows(entries))),
        *_section("Findings", Grid(findings, ("run", "finding")), "No rule found anything."),
        "<h2>Curves</h2>",
        _curves(runs),
        *_settings(runs),
        *(_section("Not read", Grid(unread, ("file", "line", "reason"))) if unread else ()),
    ]
    title = escape(display_text(next(iter(runs)))) if len(runs) == 1 else f"{len(runs)} training runs"
    return _PAGE.format(title=title, body="\n".join(body))


def _winner(entries: Sequence[RunEntry]) -> Iterator[str]:
    winners = [run for ranking in rankings(entries) for run in ranking.winners]
    if len(winners) == 1 and (best := winners[0]).best:
        name, text = display_text(best.name), display_text(f"{best_text(best.best)} ({best.status})")
        yield f"<p>The best run is <b>{escape(name)}</b>, with {escape(text)}.</p>"


def _section(title: str, table: Grid, if_empty: str = "") -> Iterator[str]:
    yield f"<h2>{title}</h2>"
    yield f"<section>{as_html(table)}</section>" if table.rows else f"<p>{if_empty}</p>"


def _settings(runs: Mapping[str, Contents]) -> Iterator[str]:
    configs = [run.config for run in runs.values() if run.config]
    varied = set(differing_keys(configs))
    shared = {key: x for config in configs for key, x in config.items() if key not in varied}
    rows = [(key, value if isinstance(value, str) else json.dumps(value)) for key, value in shared.items()]
    yield from _section(
        "Settings", Grid(rows, ("setting", "value")), "" if configs else "The logs hold none."
    )
    if varied:
        yield "<p>Those that differ between the runs are in the first table.</p>"


def _curves(runs: Mapping[str, Contents]) -> str:
    plotly = require("plotly.subplots", "report")
    curves = {name: Curves(run) for name, run in runs.items()}
    try:
        keys = list(checked_keys((), list(curves.values())))
    except ValueError:
        return "<p>The logs hold no curves.</p>"
    mains = [run.bests[0].key for run in curves.values() if run.bests]
    others = [key for key in _TRAIN_ONLY_KEYS if any(run.has(key) for run in curves.values())]
    keys = list(dict.fromkeys([*keys, *list(dict.fromkeys(mains))[:4], *others]))
    unit = shared_unit([run.axis for run in curves.values()])
    columns = min(len(keys), 2)
    rows = -(len(keys) // -columns)
    figure = plotly.make_subplots(rows, columns, horizontal_spacing=0.08, vertical_spacing=0.22 / rows)

    lines = {(name, key): list(_lines(run, key, unit)) for key in keys for name, run in curves.items()}
    max_points = int(np.clip(_MAX_PAGE_POINTS / max(sum(map(len, lines.values())), 1), 8, 3000))
    colours, traces = dict(zip(curves, _colours(len(curves)), strict=True)), []
    for index, key in enumerate(keys, 1):
        axes = {
            "xaxis": f"x{index}".removesuffix("1" * (index == 1)),
            "yaxis": f"y{index}".removesuffix("1" * (index == 1)),
        }
        low, high = inlier_range([curve.y for name in curves for _, curve in lines[name, key]])
        margin = 0.06 * (high - low or abs(high) or 1)
        for name, run in curves.items():
            shared = axes | {"type": "scatter", "legendgroup": name, "showlegend": False}
            for label, curve in lines[name, key]:
                traces.append(
                    shared
                    | _trace(
                        f"{name}: {label}", curve.downsampled(max_points), colours[name], label == "train"
                    )
                )
            if len(nans := run.nans(key, unit)[:max_points]):
                points = {"x": nans, "y": np.full(len(nans), high), "mode": "markers", "hoverinfo": "x+name"}
                marker = {"color": colours[name], "symbol": "x", "size": 8}
                traces.append(shared | points | {"name": _text(f"{name}: NaN or infinite"), "marker": marker})
        row, column = divmod(index - 1, columns)
        figure.update_xaxes(title=unit, matches="x" if index > 1 else None, row=row + 1, col=column + 1)
        figure.update_yaxes(
            title=_text(axis_label(key)),
            range=None if key == "lr" else [low - margin, high + margin],
            exponentformat="e",
            row=row + 1,
            col=column + 1,
        )
    # One legend entry for each run, which toggles all of its curves.
    traces += [
        {
            "type": "scatter",
            "x": [None],
            "y": [None],
            "mode": "lines",
            "name": _text(name),
            "legendgroup": name,
        }
        | {"line": {"color": colour, "width": 4}}
        for name, colour in colours.items()
    ]
    figure.add_traces(traces)
    figure.update_layout(
        template="plotly_white", height=rows * _PANEL_HEIGHT + 40, margin={"t": 30, "l": 60, "r": 10}
    )
    figure.update_layout(
        hoverlabel={"namelength": -1, "bgcolor": "white", "font": {"color": "black"}},
        legend={"tracegroupgap": 0},
        showlegend=True,
    )
    config = {
        "displaylogo": False,
        "modeBarButtonsToRemove": ["sendChartToCloud", "select2d", "lasso2d"],
        "doubleClick": "autosize",
    }
    help_text = (
        "<p>Lines are training, and dashed lines with dots validation. Drag to zoom, and double-click to see "
        "everything, outliers too. Click a run in the legend to switch it off, "
        "or double-click to see it alone.</p>"
    )
    return help_text + str(figure.to_html(config, full_html=False, include_plotlyjs=True, div_id="curves"))


def _lines(run: Curves, key: str, unit: str) -> Iterator[tuple[str, Curve]]:
    if len((train := run.train(key, unit)).x):
        yield "train", train
    if key not in _TRAIN_ONLY_KEYS:
        yield from ((f"{run.val_name} {name or ''}".strip(), curve) for name, curve in run.val(key, unit))


def _trace(name: str, curve: Curve, colour: str, is_train: bool) -> dict[str, Any]:
    x, y = curve.with_gaps()
    has_dots = len(x) == 1 or (not is_train and len(x) <= 100)
    return {
        "x": x,
        "y": y.clip(-3e38, 3e38).astype(np.float32),
        "name": _text(name),
        "mode": "lines+markers" if has_dots else "lines",
        "line": {"color": colour, "width": 1.2 if is_train else 1.8, "dash": "solid" if is_train else "dash"},
        "opacity": 0.75 if is_train else 1,
    }


def _colours(count: int) -> Sequence[str]:
    colours = require("plotly.colors", "report")
    chosen: Sequence[str] = colours.qualitative.D3[:count]
    return (
        chosen if count <= 10 else colours.sample_colorscale("Turbo", np.linspace(0.03, 0.97, count).tolist())
    )


def _text(text: str) -> str:
    """Plotly reads some HTML tags in its labels."""
    return escape(display_text(text), quote=False)
