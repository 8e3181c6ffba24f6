"""A meter's arguments, checked."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from inspect import isroutine
from numbers import Real
from typing import Any, TypeAlias

from meters._config import plain_config
from meters._errors import label_text, local_path, whole_number
from meters._runtime import ranks
from meters.metrics import Metric, TopK
from meters.metrics._base import Scorer
from meters.metrics._summed import Summed
from meters.metrics._torch_metric import is_torchmetrics
from meters.sinks._stdout import print_json

Metrics: TypeAlias = Metric | Scorer | Sequence[Metric | Scorer] | None
Sink: TypeAlias = str | os.PathLike[str] | Callable[[Any], object]
Sinks: TypeAlias = Sink | Sequence[Sink] | None
Means: TypeAlias = str | Iterable[str] | None
Derived: TypeAlias = Mapping[str, Callable[[Mapping[str, Any]], Any]]


class Settings:
    """Pickled meters hold this class and its attributes, so their names must stay."""

    # Defaults for the pickles of earlier releases, which lack these.
    means: tuple[str, ...] = ()
    has_mesh = False
    watchdog: bool | float = False

    def __init__(
        self,
        mode: str,
        epoch_iters: int | None,
        *,
        max_epoch: int | None,
        log_period: int,
        window_size: int | None,
        metrics: Metrics,
        sinks: Sinks,
        process_group: Any,
        write_rank: int | None,
        derived: Derived | None,
        config: Any,
        means: Means,
        max_steps: int | None = None,
        sync_iters: bool = False,
        watchdog: bool | float | None = False,
        best: str | None = None,
        name: str | None = None,
    ) -> None:
        self.mode = mode  # "train", "val" or "test".
        self.epoch_iters = _optional_number("epoch_iters", epoch_iters, 0)
        self.max_epoch = _optional_number("max_epoch", max_epoch, 1)
        self.max_steps = _optional_number("max_steps", max_steps, 1)
        self.log_period = whole_number("log_period", log_period, 1)
        self.window_size = _optional_number("window_size", window_size, 1) or self.log_period
        self.means = _checked_means(means)
        self.metrics = _checked_metrics(TopK(1, 5) if metrics is None else metrics)
        self.derived = _checked_derived(derived)
        self.config = None if config is None else plain_config(config)
        self.sinks = checked_sinks(sinks)
        self.has_mesh = ranks.is_mesh(process_group)
        self.process_group = ranks.group_of_mesh(process_group) if self.has_mesh else process_group
        self.write_rank = _optional_number("write_rank", write_rank, 0)
        size = ranks.rank_and_size(self.write_rank_group)[1]
        if self.write_rank is not None and self.write_rank >= size:
            scope = "this job" if self.write_rank_group is None else "process_group"
            raise ValueError(f"write_rank is {write_rank}, but the ranks of {scope} go up to {size - 1}")
        self.sync_iters = bool(sync_iters) and process_group is not None
        self.watchdog = _checked_watchdog(watchdog)
        self.best = None if best is None else _checked_best(label_text("best", best))
        self.name = None if name is None else label_text("name", name)

    @property
    def kind(self) -> str:
        return "TrainMeter" if self.mode == "train" else "ValMeter"

    @property
    def write_rank_group(self) -> Any:
        """The group in which `write_rank` counts, or None for the whole job.

        A mesh's axis is one of several parallel groups. Each has a rank 0, and only one rank may write.
        """
        return None if self.has_mesh else self.process_group

    @property
    def metric_names(self) -> list[str]:
        return [metric.identity for metric in self.metrics]

    def must_agree(self, kind: str, epoch: int) -> dict[str, Any]:
        """What all ranks must have alike, to reduce a record of the `kind` "iter" or "epoch"."""
        return {
            "the record to log": f"{self.mode}_{kind}",
            "name": self.name,
            "the epoch (cur_epoch)": epoch,
            "the metrics": self.metric_names,
            "best": self.best,
            "derived": list(self.derived),
        }


def checked_sinks(sinks: Sinks) -> tuple[Any, ...]:
    """Callables, and paths made absolute."""
    if sinks is None:
        return (print_json,)
    given: Any = sinks if isinstance(sinks, list | tuple) and not callable(sinks) else [sinks]
    for sink in given:
        if isinstance(sink, type):
            raise TypeError(f"sinks holds the class {sink.__name__}; pass an instance: {sink.__name__}(...)")
        if not callable(sink) and not isinstance(sink, str | os.PathLike):
            raise TypeError(f"sinks must be a path, a callable or a list of them, not {sink!r}")
    return tuple(sink if callable(sink) else local_path("sinks", sink) for sink in given)


def sink_keys(sinks: Iterable[Any]) -> frozenset[object]:
    """A key for each checked sink, which is equal for those that write to the same place."""
    # Paths and bound methods are made anew each time. Other sinks, such as lists, may only look equal.
    return frozenset(each if not callable(each) or isroutine(each) else id(each) for each in sinks)


def _checked_watchdog(watchdog: object) -> bool | float:
    if watchdog is None or isinstance(watchdog, bool):
        return bool(watchdog)
    if not isinstance(watchdog, Real):
        raise TypeError(f"watchdog must be True, False or a number of seconds, not {watchdog!r}")
    if not 0 < float(watchdog) < math.inf:
        raise ValueError(f"watchdog must be a positive number of seconds, or False for none, not {watchdog}")
    return float(watchdog)


def _checked_derived(derived: Derived | None) -> Derived:
    if derived is not None and not (isinstance(derived, Mapping) and all(map(callable, derived.values()))):
        raise TypeError(f"derived must map keys to functions of a record, not be {derived!r}")
    return {label_text("a key of derived", key): function for key, function in (derived or {}).items()}


def _checked_means(means: Means) -> tuple[str, ...]:
    keys = () if means is None else (means,) if isinstance(means, str) else means
    if not isinstance(keys, Iterable) or isinstance(keys, Mapping | bytes):
        raise TypeError(f"means must be a list of keys, such as ['reward'], not {means!r}")
    return tuple(dict.fromkeys(label_text("a key of means", key) for key in keys))


def _optional_number(name: str, value: int | None, minimum: int) -> int | None:
    return None if value is None else whole_number(name, value, minimum)


def _checked_best(best: str) -> str:
    if not best.startswith(("min_", "max_")) or not best[4:]:
        raise ValueError(f"best must be a key after min_ or max_, such as 'min_loss', not {best!r}")
    return best


def _checked_metrics(metrics: Any) -> tuple[Scorer, ...]:
    given = tuple(metrics) if isinstance(metrics, list | tuple) else (metrics,)
    for metric in given:
        if is_torchmetrics(metric):
            raise TypeError(
                f"metrics holds a bare TorchMetrics object; pass TorchMetric({type(metric).__name__}(...))"
            )
        if isinstance(metric, type):
            raise TypeError(
                f"metrics holds the class {metric.__name__}; pass an instance: {metric.__name__}(...)"
            )
        if not isinstance(metric, Metric | Scorer):
            raise TypeError(
                f"metrics holds {metric!r}, which is not a metric such as TopK(1, 5); "
                "for a function, use Score(name, function), or subclass Metric"
            )
    return tuple(Summed(metric) if isinstance(metric, Metric) else metric for metric in given)
