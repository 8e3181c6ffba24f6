"""All that the page's script draws from: each run's curves, findings and class scores, and the keys."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from meters._display import display_text
from meters._health.finding import Finding, loss_key
from meters.logs._analysis.contents import Contents
from meters.logs._render.report.cells import setting
from meters.logs._render.report.class_scores import class_scores
from meters.logs._render.report.comparison import Comparison
from meters.logs._render.report.keys import TOPICS, described_keys
from meters.logs._render.report.packing import ArrayPack
from meters.logs._render.report.series import UNITS, KeyName, RunSeries, points_per_curve

_COLUMN_OF = {"RAM": "ram_used"}


class PlotData:
    def __init__(
        self, runs: Sequence[Contents], findings: Sequence[Sequence[Finding]], comparison: Comparison
    ) -> None:
        series, pack = list(map(RunSeries, runs)), ArrayPack()
        losses = [_loss(each) for each in series]
        main_keys = {*filter(None, losses), *(best.key for run in runs for best in run.bests)}
        usual, main = points_per_curve(series)
        sources = [
            each.packed(pack, lambda name: main if name.key in main_keys else usual) for each in series
        ]
        keys = described_keys(series, main_keys)
        numbers = {name: number for number, name in enumerate(keys)}
        every_curve = [curve for run in sources for source in run for curve in source["series"]]
        for curve in every_curve:
            curve["key"] = numbers[curve.pop("name")]

        self.has_curves = [bool(each.ranges) for each in series]
        self.units = [unit for unit in UNITS if any(unit in each.units for each in series)]
        self.unit = _default_unit(series)
        self.is_thinned = any("means" in curve for curve in every_curve)
        self.has_nans = any(each.has_nans for each in series)
        self.has_restarts = any(run.restarts.count for run in runs)
        self.has_bests = any(run.bests for run in runs)
        described = [
            _identity(comparison, number)
            | {
                "sources": sources[number],
                "classScores": class_scores(run, pack),
                "findings": [
                    {
                        "message": display_text(each.message),
                        "key": numbers.get(_key_to_show(each, series[number], losses[number])),
                        "place": series[number].place_of(each),
                    }
                    for each in findings[number]
                ],
            }
            for number, run in enumerate(runs)
        ]
        self.packed = pack.packed(
            {
                "runs": described,
                "runOrder": [comparison.number[each.name] for each in comparison.in_order()],
                "groups": [{"label": label} for label in comparison.group_names],
                "keys": list(keys.values()),
                "topics": TOPICS,
                "unit": self.unit,
            }
        )


def _identity(comparison: Comparison, number: int) -> dict[str, Any]:
    entry = comparison.entries[number]
    result = comparison.result_of.get(entry.name)
    return {
        "name": display_text(entry.name),
        "status": entry.status,
        "group": result and comparison.group_number(result),
        "kind": result and result.kind and result.kind.label,  # No mean mixes two kinds.
        "settings": [
            (display_text(key), setting(entry.config, key).text)
            for key in comparison.differing
            if key in entry.config
        ],
    }


def _loss(run: RunSeries) -> str | None:
    return loss_key(name.key for source in run.sources for name in source.names if name.record_type is None)


def _key_to_show(finding: Finding, run: RunSeries, loss: str | None) -> KeyName:
    """The finding's own key if it has a curve, else the run's loss, else any key of the run."""
    key = finding.key or ""
    # The loss is a window's median, which hides a spike of one step.
    wanted = [f"{key}_max"] if finding.kind == "spike" else []
    wanted += [_COLUMN_OF.get(key, key), *["time_diff"] * (key == "dt"), loss or ""]
    names = [*map(KeyName, wanted), *run.ranges]
    return next((name for name in names if name in run.ranges), KeyName(""))


def _default_unit(runs: Sequence[RunSeries]) -> str:
    """Epochs or steps, whichever more runs have. If as many have both, epochs where there are several."""
    having = Counter(unit for run in runs for unit in run.units)
    preferred = ("epoch", "step") if any(run.axis.has_many_epochs for run in runs) else ("step", "epoch")
    unit = max(preferred, key=having.__getitem__)
    return unit if having[unit] else "record"
