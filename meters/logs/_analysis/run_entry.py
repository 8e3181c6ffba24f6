"""What the tables and the rankings need to know of one run."""

import math
from typing import Any, NamedTuple

import numpy as np

from meters._health.progress import Status
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.scale import ScaleEvidence, scale_evidence
from meters.logs._analysis.summary import BestData, best_epochs, progress, sample_rates

FINISHED = ("finished", "ended")  # The statuses that are ranked, and count in a mean.


class RunEntry(NamedTuple):
    """Pickled with `Runs`, so a new field needs a default."""

    name: str
    status: Status
    best: BestData | None
    config: dict[str, Any]
    figures: dict[str, Any]
    is_lower_better: bool
    scale_evidence: ScaleEvidence | None = None


def run_entry(name: str, run: Contents, stale: float | None) -> RunEntry:
    position, best = progress(run), next(iter(best_epochs(run)), None)
    figures: dict[str, Any] = {"epoch": position["epoch"], "step": position["step"]}
    figures |= {
        "best_key": best and best["key"],
        "best": best and best["value"],
        "best_epoch": best and best["epoch"],
    }
    figures |= {"elapsed": _elapsed(run)} | sample_rates(run)
    is_lower = bool(run.bests) and run.bests[0].is_lowest
    status = run.health(stale, status_only=True).status
    return RunEntry(name, status, best, run.config, figures, is_lower, scale_evidence(run))


def exclusion_reason(entry: RunEntry) -> str | None:
    """Why the run has no place and counts in no mean, or None if it does."""
    if entry.status not in FINISHED:
        return entry.status
    if entry.best is None:
        return "no val result"
    return None if math.isfinite(entry.best["value"]) else "its best is infinite"


def best_value(entry: RunEntry) -> float:
    return entry.best["value"] if entry.best else math.nan


def _elapsed(run: Contents) -> float | None:
    table = run.table("train_iter", "train_epoch", "run_end")
    elapsed, times = table.numbers("elapsed"), table.numbers("timestamp")
    if np.isfinite(elapsed).any():
        return float(np.nanmax(elapsed))
    return float(np.nanmax(times) - np.nanmin(times)) if np.isfinite(times).any() else None
