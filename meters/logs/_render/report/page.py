"""Fills the template in `assets`. All text from a log is escaped there, or reaches the script as data."""

from collections import Counter
from collections.abc import Sequence
from datetime import datetime, timezone
from functools import partial
from importlib.resources import files

from meters import __version__
from meters._display import display_text
from meters._errors import require
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.run_entry import FINISHED, RunEntry
from meters.logs._analysis.summary import summarise
from meters.logs._files.lines import Problem
from meters.logs._render.report import headline, measures, tables
from meters.logs._render.report.comparison import Comparison
from meters.logs._render.report.plot_data import PlotData
from meters.logs._render.report.settings import environment, settings_of
from meters.logs._render.report.step_times import time_sheet

_MAX_PROBLEMS = 100
# One file can't import another without a request, so these are joined into one script, in this order.
_SCRIPTS = (
    *("data", "numbers", "dom", "state", "tables", "lazy"),
    *("lines", "traces", "panel", "curves", "legend", "inside", "main"),
)
_STYLES = ("page", "tables", "curves", "media")
# Rows of a single run's summary.
_MAIN_FACTS = ("best", "progress", "speed", "waiting for data", "non-finite", "restarts")
_IN_OTHER_SECTIONS = ("status", "finding", "unread lines", "")


def report(
    runs: Sequence[Contents],
    entries: Sequence[RunEntry],
    problems: Sequence[Problem],
    stale: float | None,
    group: Sequence[str] | None,
) -> str:
    """`entries` has one for each of `runs`. `group` is by default the settings that were swept."""
    jinja, plotly = require("jinja2", "report"), require("plotly.offline", "report")
    compared = partial(Comparison, formats=[run.files[0].format for run in runs], group=group)
    comparison, *other_sets = map(compared, measures.by_val_set(runs, entries))
    others = other_sets if comparison.rankings else [compared(measures.by_last_loss(runs, entries))]
    tests = list(map(compared, measures.by_test_set(runs, comparison.entries)))
    findings = [run.health(stale).findings for run in runs]
    plots = PlotData(runs, findings, comparison)
    in_order = [(number := comparison.number[each.name], runs[number]) for each in comparison.in_order()]
    templates = jinja.Environment(
        loader=jinja.FunctionLoader(_asset),
        autoescape=True,
        undefined=jinja.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"text": display_text, "counted": headline.counted}
    page: str = templates.get_template("page.html.jinja").render(
        runs=entries,
        comparison=comparison,
        made=datetime.now(timezone.utc),
        version=__version__,
        statuses=Counter(each.status for each in entries).most_common(),
        statements=list(headline.statements(comparison, others)),
        remarks=list(headline.remarks(comparison, sum(map(_is_best_of_tests, runs))))
        if len(runs) > 1
        else [],
        facts=_facts(runs[0], entries[0]) if len(runs) == 1 else None,
        results=list(tables.result_sheets([comparison, *others])),
        test_results=list(tables.result_sheets(tests)),
        # The runs that failed come first.
        findings=sorted(
            ((number, each) for number, each in enumerate(findings) if each),
            key=lambda each: entries[each[0]].status in (*FINISHED, "running"),
        ),
        guessed=sum("plain text" in (run.files[0].format or "") for run in runs),
        run_sheet=tables.run_sheet(runs, comparison, other_sets),
        time_sheet=time_sheet(in_order),
        test_sheet=tables.test_sheet(in_order),
        settings=settings_of([each.config for each in entries], comparison.differing),
        environment=settings_of(list(map(environment, runs))),
        problems=problems[:_MAX_PROBLEMS],
        more_problems=max(len(problems) - _MAX_PROBLEMS, 0),
        plots=plots,
        style="\n".join(_asset(f"{name}.css") for name in _STYLES),
        theme_script=_asset("theme.js"),
        script="\n".join(_asset(f"{name}.js") for name in _SCRIPTS),
        plotly=plotly.get_plotlyjs(),
    )
    return page


def _asset(name: str) -> str:
    return (files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _is_best_of_tests(run: Contents) -> bool:
    return "val_epoch" not in run.store.counts and 0 < len(run.bests) < run.store.counts.get("test_epoch", 0)


def _facts(run: Contents, entry: RunEntry) -> dict[str, list[Sequence[object]]]:
    """The rows of a single run's summary."""
    summary = summarise(run, 0)
    summary["status"] = entry.status  # It decides whether an ETA is shown, and this one respects `stale`.
    rows = summary._grids()[0].rows
    return {
        "main": [row for name in _MAIN_FACTS for row in rows if row[0] == name],
        "others": [row for row in rows if row[0] not in (*_MAIN_FACTS, *_IN_OTHER_SECTIONS)],
    }
