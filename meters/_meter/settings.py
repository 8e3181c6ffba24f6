"""A meter's arguments, checked."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from meters._errors import whole_number
from meters.metrics import TopK
from meters.metrics._base import Metric

Metrics: TypeAlias = Metric | Sequence[Metric] | None


@dataclass(frozen=True, slots=True)
class Settings:
    mode: str  # "train", "val" or "test".
    epoch_iters: int | None
    max_epoch: int | None
    log_period: int
    window_size: int
    metrics: tuple[Metric, ...]
    name: str | None = None
    sync_iters: bool = False

    @classmethod
    def checked(
        cls,
        mode: str,
        epoch_iters: int | None,
        max_epoch: int | None,
        log_period: int,
        window_size: int | None,
        metrics: Metrics,
        *,
        name: str | None = None,
        sync_iters: bool = False,
    ) -> "Settings":
        log_period = whole_number("log_period", log_period, 1)
        if metrics is None:
            metrics = TopK(1, 5)
        specs = tuple(metrics) if isinstance(metrics, list | tuple) else (metrics,)
        for spec in specs:
            if not isinstance(spec, Metric):
                raise TypeError(
                    f"metrics holds {spec!r}, which is no spec from meters.metrics, such as TopK(1, 5); "
                    "another library's metric goes in through log_epoch_stats(extra=...)"
                )
        return cls(
            mode,
            None if epoch_iters is None else whole_number("epoch_iters", epoch_iters, 0),
            None if max_epoch is None else whole_number("max_epoch", max_epoch, 1),
            log_period,
            log_period if window_size is None else whole_number("window_size", window_size, 1),
            specs,
            name,
            sync_iters,
        )

    @property
    def metric_names(self) -> list[str]:
        return [metric.identity for metric in self.metrics]
