"""A report as the keys of a record, in the order that a line has them."""

import math
import time
from collections.abc import Sequence
from datetime import timedelta
from statistics import fmean

from meters._meter.group import Group
from meters._meter.report import Report
from meters._meter.series import finite
from meters._meter.settings import Settings
from meters._runtime import machine
from meters.schemas._base import Wire
from meters.schemas._fields import FORMAT_VERSION, LONGEST_ETA, write_memory, write_progress


class Composer:
    def __init__(self, settings: Settings, group: Group) -> None:
        self._settings, self._group = settings, group
        self.iter_type, self.epoch_type = f"{settings.mode}_iter", f"{settings.mode}_epoch"

    def iteration(self, report: Report, epoch: int, iteration: str, elapsed: float) -> Wire:
        wire = self._head(self.iter_type, report, epoch, iteration, elapsed)
        for key, series in report.series.items():
            wire[key] = series.median()
        return self._tail(wire, report)

    def epoch(self, report: Report, epoch: int, elapsed: float, extras: Sequence[dict[str, float]]) -> Wire:
        """`extras` has what each rank gave to `log_epoch_stats`."""
        wire = self._head(self.epoch_type, report, epoch, None, elapsed)
        wire |= {key: series.mean() for key, series in report.series.items()}
        wire |= report.scores(self._settings.metrics)
        if any(metric.for_ava_scripts for metric in self._settings.metrics):
            wire["cur_epoch"], wire["mode"] = str(epoch + 1), self._settings.mode
        for key in dict.fromkeys(key for extra in extras for key in extra):
            numbers = [extra[key] for extra in extras if key in extra]
            good = [number for number in numbers if math.isfinite(number)]
            wire[key] = None if not good else good[0] if len(set(good)) == 1 else finite(fmean(good))
            if len(good) < len(numbers):
                report.nonfinite[key] = len(numbers) - len(good)
        if report.is_empty:
            wire["samples"] = 0
        self._tail(wire, report)["duration"] = report.duration
        if report.slowest is not None:
            wire["slowest_rank"], wire["slowest_lag"] = report.slowest
        return wire

    def _head(self, kind: str, report: Report, epoch: int, iteration: str | None, elapsed: float) -> Wire:
        wire: Wire = {"_type": kind, "_v": FORMAT_VERSION}
        if self._settings.name is not None:
            wire["name"] = self._settings.name
        wire["epoch"] = write_progress(epoch + 1, self._settings.max_epoch)
        if iteration is not None:
            wire["iter"] = iteration
        wire["step"], wire["timestamp"], wire["elapsed"] = report.step, time.time(), elapsed

        iterations, seconds, eta = report.iterations or 1, report.seconds, report.eta
        wire["time_diff"] = wire["dt"] = dt = seconds["dt"] / iterations
        wire["dt_data"] = data = seconds["dt_data"] / iterations
        wire["dt_net"] = dt - data
        if len(seconds) > 2:
            wire.update(
                (key, max(total, 0.0) / iterations) for key, total in seconds.items() if key not in wire
            )
        wire["eta"] = None if eta is None else str(timedelta(0, round(min(eta, LONGEST_ETA))))
        return wire

    def _tail(self, wire: Wire, report: Report) -> Wire:
        wire.update(report.latest)
        if "grad_norm" in report.latest:
            wire["grad_norm_max"] = finite(report.grad_norm_max)
        for key, count in report.counts.items():
            wire[key] = count if type(count) is int and abs(count) < 2**63 else finite(float(count))
            wire[f"{key}_per_sec"] = finite(report.rates.get(key, math.nan))
        wire["gpu_mem"], wire["gpu_reserved"], wire["RAM"] = write_memory(report.gpu, machine.ram())
        wire["ranks"] = report.ranks
        if self._group.write_rank is None:
            wire["rank"] = self._group.rank
        wire["nonfinite"] = report.nonfinite
        return wire
