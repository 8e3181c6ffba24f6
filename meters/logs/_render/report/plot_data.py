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
from meters.logs._render.report.sources import UNITS, KeyName, RunSources
from meters.logs._render.report.thinning import Series, thinned

# Where the curve of a finding's key may have another name.
_OTHER_NAME = {"RAM": "ram_used", "dt": "time_diff"}


class PlotData:
    """`packed` is for the script. The other fields tell the template which controls and marks to show."""

    def __init__(
        self, runs: Sequence[Contents], findings: Sequence[Sequence[Finding]], comparison: Comparison
    ) -> None:
        located, pack = list(map(RunSources, runs)), ArrayPack()
        losses = list(map(_loss, located))
        main_keys = {*filter(None, losses), *(best.key for run in runs for best in run.bests)}
        sources = thinned(located, main_keys)
        series = [[each for source in run for each in source.series] for run in sources]
        keys = described_keys(series, main_keys)
        key_numbers = {name: number for number, name in enumerate(keys)}

        self.has_curves = list(map(bool, series))
        self.units = [unit for unit in UNITS if any(unit in each.x for each in located)]
        self.unit = _default_unit(located)
        self.is_thinned = any(each.means for run in series for each in run)
        self.has_nans = any(len(each.nans) for run in series for each in run)
        self.has_restarts = any(run.restarts.count for run in runs)
        self.has_bests = any(run.bests for run in runs)

        def described_run(number: int) -> dict[str, Any]:
            return _identity(comparison, number) | {
                "sources": [source.packed(pack, key_numbers) for source in sources[number]],
                "classScores": class_scores(runs[number], pack),
                "findings": [
                    {
                        "message": display_text(each.message),
                        "key": key_numbers[_key_to_show(each, series[number], losses[number])],
                        "place": located[number].place_of(each),
                    }
                    for each in findings[number]
                    if series[number]
                ],
            }

        self.packed = pack.packed(
            {
                "runs": list(map(described_run, range(len(runs)))),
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
    settings = {key: setting(entry.config, key).text for key in entry.config}
    best = [(entry.best["key"], repr(entry.best["value"]))] if entry.best else []
    return {
        "name": display_text(entry.name),
        "status": entry.status,
        "group": result and comparison.group_number(result),
        "kind": result and result.kind and result.kind.label,  # No mean mixes two kinds.
        # For the filter: what a bare word is looked for in, and what a name can be compared with.
        "words": [settings[key] for key in comparison.differing if key in settings],
        "fields": [
            (display_text(key), text) for key, text in (*settings.items(), *best, ("status", entry.status))
        ],
    }


def _loss(run: RunSources) -> str | None:
    return loss_key(name.key for source in run.sources for name in source.names if name.record_type is None)


def _key_to_show(finding: Finding, series: Sequence[Series], loss: str | None) -> KeyName:
    """The finding's own key if it has a curve, else the run's loss, else any key of the run."""
    wanted = [finding.key, _OTHER_NAME.get(finding.key or ""), loss]
    # The loss is a window's median, which hides a spike of one step. NaNs are marked on the loss itself.
    if finding.kind == "spike" and "NaN" not in finding.message:
        wanted.insert(0, f"{finding.key}_max")
    names = [each.name for each in series]
    return next((KeyName(key) for key in wanted if key and KeyName(key) in names), names[0])


def _default_unit(runs: Sequence[RunSources]) -> str:
    """Epochs or steps, whichever more runs have. If as many have both, epochs where there are several."""
    having = Counter(unit for run in runs for unit in run.x)
    preferred = ("epoch", "step") if any(run.axis.has_many_epochs for run in runs) else ("step", "epoch")
    unit = max(preferred, key=having.__getitem__)
    return unit if having[unit] else "record"
