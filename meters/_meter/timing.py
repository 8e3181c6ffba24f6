"""Where the time of an epoch goes, and how long the rest will take."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import perf_counter

clock = perf_counter


@dataclass(slots=True)
class Pace:
    """The run so far, as the ETA sees it: all time counts, pauses and logging too."""

    warm_up: int
    iterations: int = 0
    seconds: float = 0.0
    warm_up_seconds: float = 0.0
    gaps: int = 0  # Between epochs.
    gap_seconds: float = 0.0
    saved: float = 0.0  # Seconds per iteration before a resume. It serves until one has been timed.

    def add(self, seconds: float, iterations: int) -> None:
        self.iterations += iterations
        self.seconds += seconds
        if self.iterations <= self.warm_up:
            self.warm_up_seconds = self.seconds

    def per_iteration(self) -> float:
        if self.iterations > self.warm_up:
            return (self.seconds - self.warm_up_seconds) / (self.iterations - self.warm_up)
        return self.seconds / self.iterations if self.iterations else self.saved

    def time_for(self, iterations: int, gaps: int) -> float:
        return iterations * self.per_iteration() + gaps * self.gap_seconds / max(self.gaps, 1)


@dataclass(slots=True)
class Times:
    """An epoch's sums, in seconds."""

    iterations: int = 0
    busy: float = 0.0
    data: float = 0.0
    duration: float = 0.0
    # Iterations whose start nobody marked. Their time is only a lower bound, so it is kept apart.
    unseen: int = 0
    unseen_busy: float = 0.0
    # The open iteration's.
    open_busy: float = 0.0
    open_data: float = 0.0


class Timer:
    def __init__(self, warm_up: int, elapsed: float = 0.0) -> None:
        self.pace = Pace(warm_up)
        self.paused_seconds = 0.0
        self._elapsed_before = elapsed
        self._origin: float | None = None
        self._last_end = 0.0
        self._pauses = 0
        self.reset()

    def reset(self) -> None:
        self.times = Times()
        self.in_epoch = False
        self.after_loop = False  # `track` has ended its last iteration, and no other has begun.
        self._start: float | None = None  # Of the stretch that is being timed.
        self._stop = 0.0  # Of the last one.
        self._ticked = False
        self._data_from = 0.0
        self._unseen = False

    def begin_epoch(self) -> None:
        now = clock()
        if self._origin is None:
            self._origin = now
        else:
            self.pace.gaps += 1
            self.pace.gap_seconds += now - self._last_end
        self._start = self._last_end = now
        self.in_epoch = self._unseen = True

    def tic(self, *, fed: bool = False) -> None:
        if not self.in_epoch:
            self.begin_epoch()
        elif self._ticked and self._start is not None and (fed or self._data_from > self.times.open_busy):
            self.toc()  # The tic of a further micro-batch.
        self._start = clock()
        self._data_from = self.times.open_busy
        self._ticked, self._unseen, self.after_loop = True, False, False

    def data_toc(self) -> None:
        if not self.in_epoch:
            self.begin_epoch()
        busy = self.open_busy()
        self.times.open_data += busy - self._data_from
        self._data_from = busy

    def toc(self) -> None:
        if self._start is not None:
            self._stop = clock()
            self.times.open_busy += self._stop - self._start
            self._start = None

    def distrust_start(self) -> None:
        """Without a tic, the open iteration would take in the time between two epochs."""
        self._unseen = self._unseen or not self._ticked

    def end_iteration(self) -> None:
        if not self.in_epoch:
            self.begin_epoch()
        times, now = self.times, clock()
        if self._start is None:
            busy, end = times.open_busy, self._stop
        else:
            busy, end = times.open_busy + now - self._start, now
        if self._unseen:
            times.unseen += 1
            times.unseen_busy += busy
        else:
            times.busy += busy
            times.data += times.open_data
            self.pace.add(end - self._last_end, 1)
        times.iterations += 1
        times.duration += end - self._last_end
        times.open_busy = times.open_data = self._data_from = 0.0
        self._ticked = self._unseen = self.after_loop = False
        self._start, self._last_end = now, end

    def open_busy(self) -> float:
        return self.times.open_busy + (0.0 if self._start is None else clock() - self._start)

    def with_open_iteration(self) -> Times:
        """The sums as they would be if the open iteration ended now."""
        times, busy = self.times, self.open_busy()
        seen = 0.0 if self._unseen else 1.0
        return Times(
            times.iterations + 1,
            times.busy + busy * seen,
            times.data + times.open_data * seen,
            times.duration + busy,
            times.unseen + self._unseen,
            times.unseen_busy + busy * (1 - seen),
        )

    def elapsed(self) -> float:
        return self._elapsed_before + (0.0 if self._origin is None else clock() - self._origin)

    @contextmanager
    def paused(self) -> Iterator[None]:
        began, was_running = clock(), self._start is not None
        self.toc()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self.paused_seconds += clock() - began
            if was_running and self.in_epoch:
                self._start = clock()

    @contextmanager
    def waiting_for_device(self) -> Iterator[None]:
        """Charge a wait to the iterations that have ended: it is their queued work that takes the time."""
        began = clock()
        yield
        if self.times.iterations:
            waited = clock() - began
            self.times.busy += waited
            self.times.duration += waited
            self.pace.add(waited, 0)
            self._last_end += waited
            if self._start is not None:
                self._start += waited
