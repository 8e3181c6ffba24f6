"""Rows that each hold one value and its name, as trackers export them."""

from collections.abc import Container, Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch
from meters.logs._decode.dtypes import Array
from meters.logs._decode.interleaved import Interleaved, join_rows
from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.phases import Rows, by_stated_phase
from meters.logs._keys import POSITION_KEYS, split_key

_NAME_KEYS = ("tag", "metric", "key", "event_name", "name")
_RUN_KEYS = ("run", "run_id", "run_uuid", "run_name", "dir_name")
_POSITION = ("step", "epoch", "iter", "rank")
_LATEST_SECOND = 1e11  # A later time is in milliseconds, as MLflow's are.


class LongForm(Format):
    name = "long form"

    def __init__(self) -> None:
        self._runs: set[str] = set()

    @classmethod
    def matches(cls, item: Item) -> bool:
        """A row with a loss of its own is a wide one, though it may name one more value."""
        data = item.data
        if "value" not in data or type(data.get(_first_of(_NAME_KEYS, data))) is not str:
            return False
        has_loss = any("loss" in key.lower() and type(x) is float for key, x in data.items())
        return not has_loss and any(split_key(key)[1] in POSITION_KEYS for key in data)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        runs = _pivot([batch for batch in batches if len(batch) and self.matches(Item(0, batch.first()))])
        known, self._runs = self._runs, self._runs | runs.keys()
        for run, joined in runs.items():
            if len(self._runs) == 1:
                yield from map(Rows, joined)
                continue
            if run not in known:  # It says that a run begins, as a train meter's does.
                first = min(joined, key=lambda batch: batch.order[0]).take(slice(1)).only(())
                yield Rows(first.assign(step=0, max_steps=np.nan), kind="run_start")
            for batch in joined:
                # Without train records no restart shows, so each run's results are also a val set apart.
                phases = {split_key(key)[0] for key in batch} & {"val", "test"}
                yield Rows(batch.assign(**{f"{phase}/name": run for phase in phases}))


def _pivot(batches: Sequence[Batch]) -> dict[str, list[Batch]]:
    """For each run, a row for each position, with a column for each name."""
    series = [each for batch in batches for each in _by_series(batch)]
    rows = Interleaved([batch for _, _, batch in series])
    order = _in_time_order(rows, *(rows.gather(_numbered(each[at] for each in series)) for at in (0, 1)))
    by_run: dict[str, list[Batch]] = {}
    for (run, _, _), (batch, places) in zip(series, rows.scatter(order), strict=True):
        by_run.setdefault(run, []).append(batch.reordered(places))
    return {run: join_rows(each, _POSITION, ("timestamp",)) for run, each in by_run.items()}


def _by_series(batch: Batch) -> Iterator[tuple[str, str, Batch]]:
    """The run, the name, and the rows with their value under that name."""
    name_key, run_key = _first_of(_NAME_KEYS, batch), _first_of(_RUN_KEYS, batch)
    shared = {split_key(key)[1]: key for key in batch if split_key(key)[1] in (*_POSITION, "timestamp")}
    shared |= {"timestamp": "wall_time"} if "wall_time" in batch else {}
    if (time := shared.get("timestamp")) and (batch.counts(time) > _LATEST_SECOND).all():
        batch = batch.assign(**{time: batch.counts(time) / 1000})
    for phase, rows in by_stated_phase(batch, ""):
        runs = map(str, rows[run_key].tolist()) if run_key else [""] * len(rows)
        for (run, name), each in rows.group_by(zip(runs, rows.texts(name_key), strict=True)):
            if name:
                key = f"{phase}/{name}" if phase and not split_key(name)[0] else name
                # `explain` follows each name, not the column that holds them all.
                values = Batch(each.order, each.lines, {key: each["value"]}, {key: name})
                yield run, key, each.pick(shared).with_quoted_numbers() | values


def _in_time_order(rows: Interleaved, runs: Array, names: Array) -> Array:
    """Each row's place: run by run, and in an export that is sorted by name, by position."""
    order = rows.column(lambda batch: batch.order)
    by_run = np.argsort(runs, kind="stable")
    series = (runs * (names.max(initial=0) + 1) + names)[by_run]
    is_sorted_by_name = np.count_nonzero(np.diff(series)) + 1 == len(np.unique(series))
    keys = [np.nan_to_num(rows.counts(key)) for key in ("iter", "step", "epoch") if is_sorted_by_name]
    # With one name there is nothing to bring together, and sorting would hide a restart.
    ranking = np.lexsort([*keys, runs]) if len(np.unique(names)) > 1 else by_run
    places = np.empty_like(order)
    places[ranking] = order
    return places


def _numbered(labels: Iterator[object]) -> list[int]:
    numbers: dict[object, int] = {}
    return [numbers.setdefault(label, len(numbers)) for label in labels]


def _first_of(keys: Sequence[str], present: Container[str]) -> str:
    return next((key for key in keys if key in present), "")
