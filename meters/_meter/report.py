"""What a rank has to say for one record, and how ranks' reports merge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple, TypeVar

import numpy as np

from meters._meter.series import Series
from meters._meter.timing import Times
from meters._meter.totals import Chunk, check_same_width
from meters.metrics._base import KeptMetric, Metric

N = TypeVar("N", bound=float)


class Sums(NamedTuple):
    """An epoch's sums at one moment. A record's span is the difference of two."""

    counts: dict[str, float]
    nonfinite: dict[str, int]
    sections: dict[str, float]
    iterations: int = 0
    busy: float = 0.0
    data: float = 0.0
    unseen: int = 0
    unseen_busy: float = 0.0

    @classmethod
    def of(
        cls, counts: dict[str, float], nonfinite: dict[str, int], sections: dict[str, float], t: Times
    ) -> "Sums":
        return cls(
            counts.copy(),
            nonfinite.copy(),
            sections.copy(),
            t.iterations,
            t.busy,
            t.data,
            t.unseen,
            t.unseen_busy,
        )


EPOCH_START = Sums({}, {}, {})


@dataclass(slots=True)
class Report:
    step: int
    series: dict[str, Series]
    latest: dict[str, float | None]
    grad_norm_max: float
    eta: float | None
    gpu: tuple[float, float]
    fault: str | None = None
    # The span's sums. `seconds` holds `dt`, `dt_data` and the sections, as totals.
    iterations: int = 0
    seconds: dict[str, float] = field(default_factory=dict)
    counts: dict[str, float] = field(default_factory=dict)
    rates: dict[str, float] = field(default_factory=dict)
    nonfinite: dict[str, int] = field(default_factory=dict)
    ranks: int = 1
    # Epoch records only.
    fed: bool = True
    duration: float = 0.0
    kept: Sequence[list[Chunk]] = ()
    slowest: tuple[int, float] | None = None

    def cover(self, start: Sums, end: Sums) -> None:
        """Fill in the span between two moments."""
        self.iterations = iterations = end.iterations - start.iterations
        busy, data = end.busy - start.busy, end.data - start.data
        if unseen := end.unseen - start.unseen:
            if iterations > unseen:  # They count as long as the others' mean.
                scale = iterations / (iterations - unseen)
                busy, data = busy * scale, data * scale
            else:
                busy += end.unseen_busy - start.unseen_busy
        self.seconds = {"dt": busy, "dt_data": min(data, busy)}
        for key, seconds in end.sections.items():
            self.seconds[key] = seconds - start.sections.get(key, 0.0)
        for key, count in end.counts.items():
            self.counts[key] = count = count - start.counts.get(key, 0)
            if busy > 0:
                self.rates[key] = count / busy
        for key, bad in end.nonfinite.items():
            if bad := bad - start.nonfinite.get(key, 0):
                self.nonfinite[key] = bad

    @property
    def is_empty(self) -> bool:
        return not self.fed and not self.iterations

    def scores(self, metrics: Sequence[Metric]) -> dict[str, float | None]:
        """The values of the metrics that keep their predictions."""
        scores: dict[str, float | None] = {}
        for metric, chunks in zip(metrics, self.kept, strict=True):
            if isinstance(metric, KeptMetric) and chunks:
                check_same_width(metric, chunks)
                scores |= metric.compute(*map(np.concatenate, zip(*chunks, strict=True)))
        return scores


def merge(reports: Sequence[Report]) -> Report:
    """The report of one process that had every rank's data. Each rank works out the same one."""
    # The latest values are those of the rank that got furthest, and of the lowest among equals.
    latest: dict[str, float | None] = {}
    for report in sorted(reports, key=lambda report: -report.step):
        latest |= {key: value for key, value in report.latest.items() if key not in latest}
    keys = dict.fromkeys(key for report in reports for key in report.series)
    etas = [report.eta for report in reports if report.eta is not None]
    return Report(
        step=max(report.step for report in reports),
        series={key: Series.merged(key, [r.series[key] for r in reports if key in r.series]) for key in keys},
        latest=latest,
        grad_norm_max=max(report.grad_norm_max for report in reports),
        eta=max(etas, default=None),
        gpu=(max(report.gpu[0] for report in reports), max(report.gpu[1] for report in reports)),
        fault="; ".join(f"rank {rank}: {r.fault}" for rank, r in enumerate(reports) if r.fault) or None,
        iterations=sum(report.iterations for report in reports),
        seconds=_added(report.seconds for report in reports),
        counts=_added(report.counts for report in reports),
        rates=_added(report.rates for report in reports),
        nonfinite=_added(report.nonfinite for report in reports),
        ranks=len(reports),
        fed=any(report.fed for report in reports),
        duration=max(report.duration for report in reports),
        kept=[
            [chunk for chunks in each for chunk in chunks]
            for each in zip(*(r.kept for r in reports), strict=True)
        ],
        slowest=_slowest(reports),
    )


def _added(parts: Iterable[dict[str, N]]) -> dict[str, N]:
    total: dict[str, Any] = {}
    for part in parts:
        for key, value in part.items():
            total[key] = total.get(key, 0) + value
    return total


def _slowest(reports: Sequence[Report]) -> tuple[int, float]:
    busy = [report.seconds["dt"] for report in reports]
    slowest = busy.index(max(busy))
    others = [busy[rank] for rank, report in enumerate(reports) if rank != slowest and report.iterations]
    return slowest, busy[slowest] - median(others) if others else 0.0
