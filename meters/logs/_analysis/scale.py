"""Whether a score is a fraction or a percentage.

A value over 1 proves a percentage, but nothing proves a fraction: 0.8 may be an error of 0.8%. So a run that
stays within 1 is read in the light of the runs that the same script wrote.
"""

import re
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from meters.logs._analysis.contents import Contents
from meters.schemas._patterns import is_percent
from meters.schemas._records import is_measurement

PERCENT, FRACTION = "percent", "fraction"

# The words of a key that is a share of a whole. Losses, rewards and errors such as `abs_error` have no scale.
_SHARE = re.compile(
    r"(?i)(?<![a-z])(acc|accuracy|top[-_]?\d+|prec|precision|recall|f1|fscore|(roc)?auc|auroc|(m|mean)?iou"
    r"|m?ap|macc|dice|(sacre)?bleu|rouge[a-z]*|exact_match|[wc]er|err(or)?_rate)(?![a-z])"
    r"|(^|/|(val|test|class)_)err(or)?$"
)
_EDIT_RATE = re.compile(r"(?i)(?<![a-z])[wc]er(?![a-z])")


class ScaleEvidence(NamedTuple):
    highest: float  # Of the best's key, in any val pass.
    is_defined_percent: bool  # By the schema, which holds for typed records only: MMAction's are fractions.
    script: Hashable  # Equal for runs that one script seems to have written.


def scale_evidence(run: Contents) -> ScaleEvidence | None:
    if not run.bests or not has_scale(key := run.bests[0].key):
        return None
    table, file = run.val_table(), run.files[0]
    values = table.numbers(key)
    return ScaleEvidence(
        float(values[np.isfinite(values)].max(initial=0)),
        file.has_typed_records and is_percent(key),
        (file.format, frozenset(filter(is_measurement, table.keys))),
    )


def has_scale(key: str) -> bool:
    return "loss" not in key.lower() and (is_percent(key) or bool(_SHARE.search(key)))


def scales(
    key: str, is_lower_better: bool, runs: Sequence[tuple[float, ScaleEvidence | None]]
) -> list[str | None]:
    """The scale of each run's best of `key`."""
    if not has_scale(key):
        return [None] * len(runs)
    known = [(best, evidence or ScaleEvidence(best, is_percent(key), None)) for best, evidence in runs]
    proven = [_is_proven_percent(key, *run) for run in known]
    leaders: dict[Hashable, float] = {}  # Each script's best among its proven percentages.
    for (best, evidence), is_proven in zip(known, proven, strict=True):
        if is_proven:
            leader = leaders.get(evidence.script, best)
            leaders[evidence.script] = min(leader, best) if is_lower_better else max(leader, best)
    return [
        PERCENT
        if is_proven or _fits_percentages(best, leaders.get(evidence.script), is_lower_better)
        else FRACTION
        for (best, evidence), is_proven in zip(known, proven, strict=True)
    ]


def _is_proven_percent(key: str, best: float, evidence: ScaleEvidence) -> bool:
    if _EDIT_RATE.search(key):  # Insertions take an untrained model's past 1, even as a fraction.
        return best > 2 or evidence.highest > 10
    return evidence.is_defined_percent or evidence.highest > 1 + 1e-6  # A float32 mean can pass 1.


def _fits_percentages(best: float, leader: float | None, is_lower_better: bool) -> bool:
    """Whether a best within 1 is a percentage, as its script's others are, of which `leader` is the best."""
    if leader is None:
        return False
    if best == 0 or 10 * best > leader:  # Nearer to the leader as it stands than multiplied by 100.
        return True
    # A run that learned nothing must stay in its sweep's means. Chance among 100 classes is exactly 1%.
    return not is_lower_better and (best == 1 or 100 * best < leader / 3)
