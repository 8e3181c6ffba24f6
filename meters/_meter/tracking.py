"""What `track` returns, and the length of what it is given."""

from collections.abc import Callable, Iterable, Iterator, Sized
from typing import Generic, TypeVar

T = TypeVar("T")


class Tracked(Generic[T]):
    """The batches, timed and logged as they are drawn."""

    def __init__(self, loop: Callable[[], Iterator[T]]) -> None:
        self._loop = loop
        self._cursor: Iterator[T] | None = None

    def __iter__(self) -> Iterator[T]:
        # Not kept here, so that a `break` frees the generator at once, and it can stop the clock.
        return self._cursor or self._loop()

    def __next__(self) -> T:
        self._cursor = iter(self)
        return next(self._cursor)


class SizedTracked(Tracked[T]):
    def __init__(self, loop: Callable[[], Iterator[T]], length: int) -> None:
        super().__init__(loop)
        self._length = length

    def __len__(self) -> int:
        return self._length


def length_of(batches: Iterable[object], name: str = "batches") -> int | None:
    if not isinstance(batches, Iterable) and not hasattr(batches, "__getitem__"):
        raise TypeError(f"{name} must be iterable, such as a DataLoader, not {batches!r}")
    return known_length(batches)


def known_length(thing: object) -> int | None:
    # A DataLoader over an IterableDataset has a __len__ that raises.
    try:
        return len(thing) if isinstance(thing, Sized) else None
    except (TypeError, NotImplementedError):
        return None
