"""Holds a meter's parts, and moves them together when an iteration or an epoch ends."""

import math
from collections.abc import Mapping
from typing import Any

from meters._errors import warn
from meters._meter.bests import Bests
from meters._meter.group import Group
from meters._meter.keys import Keys
from meters._meter.output import Output, Sinks
from meters._meter.position import Position
from meters._meter.report import EPOCH_START, Report, Sums
from meters._meter.sections import Sections
from meters._meter.settings import Settings
from meters._meter.timing import Timer, Times
from meters._meter.totals import Totals, warn_nonfinite
from meters._meter.values import flatten, in_range, take_one
from meters._meter.wire import Composer
from meters._runtime import devices, machine
from meters.schemas._base import Wire
from meters.schemas._fields import write_progress
from meters.schemas._records import MODEL_OF_TYPE


class Recorder:
    def __init__(self, settings: Settings, group: Group, sinks: Sinks, bests: Bests | None = None) -> None:
        self.settings = settings
        self.group = group
        self.bests = bests
        self._composer = Composer(settings, group)
        models = MODEL_OF_TYPE[self._composer.iter_type], MODEL_OF_TYPE[self._composer.epoch_type]
        self.keys = Keys(models, settings.metrics, bests.names if bests else ())
        self.position = Position()
        self.timer = Timer(warm_up=settings.log_period)
        self.sections = Sections(self.timer)
        self._warned: set[str] = set()
        self.reset()
        # Last, so that no other bad argument leaves a file behind.
        self.output = Output(sinks, writes=group.writes)

    def new_totals(self) -> Totals:
        return Totals(self.settings.metrics, self.settings.window_size, self._warned)

    def reset(self) -> None:
        self.totals = self.new_totals()
        self.span_start = EPOCH_START
        self.just_loaded = False
        self.keys.users = {}
        self.position.reset()
        self.timer.reset()
        self.sections.reset()

    def enter_loop(self, epoch: int, epoch_iters: int | None, start: int, accum_steps: int) -> None:
        """Settle what a checkpoint, a `break` or Ctrl-C left open, before `track` goes on from `start`."""
        self.catch_up()
        position = self.position
        first, inside = divmod(start, accum_steps)
        same_epoch = epoch == position.epoch
        if self.just_loaded and same_epoch and first < position.iterations and self.totals.fed:
            warn(
                f"the loaded state is {position.iterations} iterations into this epoch, but track begins at "
                f"{first}, so samples may count twice; pass start=, or call reset() to run the epoch again"
            )
        self.just_loaded = False
        if position.open is not None:
            if same_epoch and first > position.open:
                self.end_iteration(position.open)
            elif not (same_epoch and first == position.open and (inside or position.fed_at is None)):
                self._close_open_iteration()
        position.enter(epoch)
        position.epoch_iters, position.iterations = epoch_iters, first

    def end_iteration(self, index: int) -> bool:
        """End the iteration of this index, and return whether it was a log point."""
        position = self.position
        if position.due:
            self.catch_up()
        self.timer.end_iteration()
        self.totals.end_iteration()
        # No call or branch among these lines, so Ctrl-C can't count a step and lose its record.
        position.open = None
        position.step += 1
        position.iterations = index + 1
        position.due = position.iterations % self.settings.log_period == 0
        if not position.due:
            return False
        self._log_iteration()
        return True

    def catch_up(self) -> None:
        """Finish a log point that Ctrl-C cut short."""
        if self.position.due and not self.settings.sync_iters:
            self._log_iteration()
        self.position.due = False
        self.output.deliver()

    def end_epoch(self, epoch: int, extra: Mapping[str, Any] | None, step: int | None) -> None:
        given, fault = {}, None
        try:
            given = self._epoch_values(extra)
        except (TypeError, ValueError) as error:
            if not self.group.communicates:
                raise
            fault = str(error)  # Raised here alone, it would leave the other ranks waiting.
        self.catch_up()
        if fault is None:
            self._close_open_iteration()
        self._wait_for_device()
        report = self._epoch_report(ended=True, epoch=epoch)
        if fault is None:  # Otherwise one that a device counted waits for the next call.
            fault, self.totals.fault = self.totals.fault, None
        report.fault = fault
        notes = [(given, self.bests.values if self.bests else {})]
        if self.group.communicates:
            report, notes = self.group.reduce(report, self._terms(self._composer.epoch_type, epoch), notes[0])
        if report.fault:
            raise ValueError(report.fault)

        self._settle_rank()
        wire = self._composer.epoch(report, epoch, self.timer.elapsed(), [given for given, _ in notes])
        if step is not None:
            wire["step"] = step
        bests = self.bests.judge(wire, [bests for _, bests in notes]) if self.bests else {}
        wire["_env"] = machine.environment()
        spans_epochs = self.position.first_epoch not in (None, self.position.epoch)

        self.output.wire, self.output.delivered = wire, 0
        self.position.epoch, self.position.epoch_ended = epoch, True
        if self.bests:
            self.bests.values = bests
        self.reset()
        self.output.deliver()

        warn_nonfinite(wire["nonfinite"], self._warned)
        if spans_epochs:
            warn(
                f"the record of epoch {wire['epoch']} also covers earlier epochs; "
                "call log_epoch_stats or reset after each epoch"
            )
        if report.is_empty:
            warn(f"{self.settings.mode} epoch {wire['epoch']} was empty: update_stats was never called")
        elif self.bests:
            self.bests.warn_if_missing(wire)

    def peek(self) -> Wire:
        self.drain()
        epoch = self.position.current_epoch
        wire = self._composer.epoch(
            self._epoch_report(ended=False, epoch=epoch), epoch, self.timer.elapsed(), []
        )
        if self.bests:
            self.bests.judge(wire, [self.bests.values])
        wire["_env"] = machine.environment()
        return wire

    def drain(self) -> None:
        self.totals.drain()
        self.sections.drain()

    def _close_open_iteration(self) -> None:
        position = self.position
        if position.open is None:
            return
        # A loop that feeds the meter, and broke before it did, has done no work in this iteration.
        if position.fed or position.fed_at is None:
            self.end_iteration(position.open)
        else:
            position.open = None
            self.timer.times.open_busy = self.timer.times.open_data = 0.0

    def _log_iteration(self) -> None:
        position, totals, output = self.position, self.totals, self.output
        output.deliver()
        self._wait_for_device()
        now = self._sums(self.timer.times)
        report = self._report(totals.span_peak, self._eta(position.epoch, position.iterations))
        report.cover(self.span_start, now)
        if self.settings.sync_iters or not self.group.communicates:
            report.fault, totals.fault = totals.fault, None
        elif totals.fault and totals.fault not in self._warned:
            self._warned.add(totals.fault)
            warn(f"{totals.fault}. Every rank will raise this at log_epoch_stats")
        if self.settings.sync_iters:
            position.due = False  # A collective can't be tried again by one rank.
            terms = self._terms(self._composer.iter_type, position.epoch) | {
                "the iteration": position.iterations
            }
            report, _ = self.group.reduce(report, terms)
        if report.fault:
            position.due = False
            raise ValueError(report.fault)

        self._settle_rank()
        iteration = write_progress(position.iterations, self._epoch_iters())
        wire = self._composer.iteration(report, position.epoch, iteration, self.timer.elapsed())
        peak = max(totals.epoch_peak, totals.span_peak)
        # No call among these lines, so Ctrl-C finds the record either still due or on its way.
        output.wire, output.delivered = wire, 0
        totals.epoch_peak, totals.span_peak = peak, -math.inf
        self.span_start, position.due = now, False
        output.deliver()

    def _wait_for_device(self) -> None:
        if self.totals.backlog or self.sections.pending:
            with self.timer.waiting_for_device():
                self.drain()

    def _settle_rank(self) -> None:
        if not self.group.settled:
            self.group.settle()
            self.output.open(self.group.writes)

    def _terms(self, kind: str, epoch: int) -> dict[str, Any]:
        return {
            "the record to log": kind,
            "name": self.settings.name,
            "the epoch (cur_epoch)": epoch,
            "the metrics": self.settings.metric_names,
            "best": self.bests and self.bests.chosen,
        }

    def _sums(self, times: Times) -> Sums:
        return Sums.of(self.totals.counts, self.totals.nonfinite, self.sections.seconds, times)

    def _report(self, grad_norm_max: float, eta: float | None) -> Report:
        totals = self.totals
        return Report(
            self.position.step, totals.series, totals.latest, grad_norm_max, eta, devices.peak_memory()
        )

    def _epoch_report(self, *, ended: bool, epoch: int) -> Report:
        position, totals = self.position, self.totals
        unended = totals.fed and position.fed and not self.timer.after_loop
        times = self.timer.with_open_iteration() if unended else self.timer.times
        eta = self._eta(epoch, None if ended else position.iterations)
        report = self._report(max(totals.epoch_peak, totals.span_peak), eta)
        report.cover(EPOCH_START, self._sums(times))
        report.fed, report.duration, report.kept = totals.fed, times.duration, totals.kept
        return report

    def _epoch_iters(self) -> int | None:
        given = self.settings.epoch_iters
        return self.position.epoch_iters if given is None else given

    def _eta(self, epoch: int, done: int | None) -> float | None:
        """Seconds to go after `done` iterations of `epoch`, or after all of them."""
        epoch_iters, max_epoch = self._epoch_iters(), self.settings.max_epoch
        if self.settings.mode != "train":
            epochs = 0
        elif max_epoch is None:
            return None
        else:
            epochs = max(max_epoch - epoch - 1, 0)
        if epoch_iters is None:
            return None
        rest = 0 if done is None else max(epoch_iters - done, 0)
        return self.timer.pace.time_for(rest + epochs * epoch_iters, gaps=epochs)

    def _epoch_values(self, extra: Mapping[str, Any] | None) -> dict[str, float]:
        values: dict[str, float] = {}
        claims: dict[str, str] = {}
        for key, value in flatten("extra", {} if extra is None else extra):
            self.keys.claim("log_epoch_stats(extra=)", key, claims)
            values[key] = in_range(key, float(take_one(f"extra[{key!r}]", value)))
        return values
