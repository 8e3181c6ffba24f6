"""A loop over batches, turned into a meter's events."""

from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from meters._meter.loop import Loop
from meters._meter.padding import LoaderInfo, known_length

T = TypeVar("T")


class Batches:
    """Counts one loop's batches into iterations. `track` drives it, and so can a trainer's hooks.

    For each batch: `loop.batch_asked`, `arrived`, the updates, `finished`. Then `ran_out`, or `left`.
    """

    def __init__(
        self,
        loop: Loop,
        loader: LoaderInfo,
        end_iteration: Callable[[int], object],
        start: int,
        accum_steps: int,
    ) -> None:
        self.loop, self._loader, self._end_iteration = loop, loader, end_iteration
        self._epoch, self._done, self._accum_steps = loop.epoch, start, accum_steps
        self._is_current = True

    def arrived(self) -> None:
        if self.loop.first_epoch is None:
            self.loop.enter_epoch(self._epoch)  # The epoch was ended or reset inside the loop.
        self.loop.batch_arrived(self._done // self._accum_steps)
        if self._done == self._loader.last_index:
            self._loader.enter_last_batch()

    def finished(self) -> None:
        if self._loader.in_last_batch:
            self._loader.leave_last_batch(finished=True)
        self._done += 1
        # The loop's body may have ended the iteration, or the epoch, itself.
        if self._done % self._accum_steps == 0 and self.loop.open is not None:
            self._end_iteration(self.loop.open)

    def ran_out(self) -> None:
        if self.loop.open is not None:
            self._end_iteration(self.loop.open)
        self.loop.batches_ran_out(self._done)

    def left(self) -> None:
        if self._is_current:
            self._loader.leave_last_batch(finished=False)
            self.loop.batches_left()

    def replaced(self) -> None:
        """A later loop has begun, which this one must not disturb when it is collected."""
        self._is_current = False


class Tracked(Generic[T]):
    """The batches, timed and logged as they are drawn."""

    def __init__(self, begin: Callable[[], Batches], batches: Iterable[T]) -> None:
        self._begin, self._batches = begin, batches
        self._cursor: Iterator[T] | None = None

    def __iter__(self) -> Iterator[T]:
        # Not kept here, so that a `break` frees the generator at once, and it can stop the clock.
        return self._cursor or self._follow()

    def __next__(self) -> T:
        self._cursor = iter(self)
        return next(self._cursor)

    def _follow(self) -> Iterator[T]:
        events = self._begin()
        try:
            events.loop.batch_asked()
            for batch in self._batches:
                events.arrived()
                yield batch
                del batch  # Or two would be alive while the next one loads.
                events.finished()
                events.loop.batch_asked(continues=True)
            events.ran_out()
        finally:
            events.left()


class SizedTracked(Tracked[T]):
    def __len__(self) -> int:
        return known_length(self._batches) or 0


def length_of(batches: Iterable[object], name: str = "batches") -> int | None:
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"{name} must be iterable, such as a DataLoader, not {batches!r}")
    return known_length(batches)
