"""Where a run's numbers are: its records by type and val set, each with its position on every axis."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from meters._display import display_text
from meters._health.finding import Finding
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.x_axis import XAxis
from meters.logs._render.curves import is_drawable, limited_val_sets
from meters.logs._table.string_keys import COLUMNS_OF
from meters.logs._table.table import Column, Floats, Table

UNITS = ("step", "epoch", "elapsed", "samples", "tokens", "record")

_MAX_VAL_SETS = 64
_NOT_CURVES = {"_type", "_v", "_env", "epoch", "cur_epoch", "iter", "step", "epochs_done", "timestamp"}
_NOT_CURVES |= {"elapsed", "nonfinite"}
_ON_THE_AXES = ("train_iter", "train_epoch", "val_epoch", "test_epoch")
_NOT_MEASURED = ("run_start", "run_end", "stall")


class KeyName(NamedTuple):
    key: str
    record_type: str | None = None  # Set where the key's usual plot doesn't show this type of record.


class Source(NamedTuple):
    """Records that are drawn as one line: those of a type, and of one val set."""

    label: str
    table: Table
    rows: Column  # In the table, without the superseded ones.
    x: dict[str, Floats]  # For each unit that it has, a value for each of `rows`.
    names: list[KeyName]


class RunSources:
    def __init__(self, run: Contents) -> None:
        self.run, self.axis = run, XAxis(run)
        self.sources = list(self._sources())
        # The first source defines the run's axes.
        self.x = self.sources[0].x if self.sources else {}

    def place_of(self, finding: Finding) -> dict[str, tuple[float, ...]]:
        """In each unit, where the finding lies: at its step, or else over its epoch, or else at the end."""
        x = self.x
        if finding.step is not None and "step" in x:
            unit, ends = "step", (finding.step, finding.step)
        elif finding.epoch is not None and "epoch" in x and finding.key is not None:
            unit, ends = "epoch", (finding.epoch - 1, finding.epoch)
        else:
            return {name: (float(values[-1]),) * 2 for name, values in x.items()}
        along = np.maximum.accumulate(x[unit])
        places = {name: tuple(np.interp(ends, along, values).tolist()) for name, values in x.items()}
        return places | {unit: ends}

    def _sources(self) -> Iterator[Source]:
        axis, counts = self.axis, self.run.store.counts
        in_iterations = set(_curve_keys(axis.iterations))
        yield from self._split(axis.iterations, "train", KeyName)
        yield from self._split(
            axis.epochs, "train", lambda key: KeyName(key, "train_epoch" if key in in_iterations else None)
        )
        if "val_epoch" in counts:
            yield from self._split(axis.val, "val", KeyName)
            yield from self._split(self.run.table("test_epoch"), "test", KeyName)
        else:
            yield from self._split(axis.val, "test", KeyName)
        for kind in counts:
            if kind not in (*_ON_THE_AXES, *_NOT_MEASURED):
                yield from self._split_off_axis(kind)

    def _split_off_axis(self, kind: str) -> Iterator[Source]:
        """Training stands still during a val pass, so its iterations can only be counted."""
        return self._split(self.run.table(kind), kind.partition("_")[0], lambda key: KeyName(key, kind), ())

    def _split(
        self, table: Table, phase: str, name_of: Callable[[str], KeyName], units: Sequence[str] = UNITS
    ) -> Iterator[Source]:
        if not len(table):
            return
        is_kept = ~self.run.restarts.superseded[table.order]
        every_x = {unit: self.axis.of(table, unit) for unit in units if self.axis.has(unit)}
        names = list(map(name_of, _curve_keys(table)))
        sets = [(None, np.flatnonzero(is_kept))] if phase == "train" else None
        for name, rows in sets or limited_val_sets(table, is_kept, _MAX_VAL_SETS):
            x = {unit: own for unit, values in every_x.items() if _is_an_axis(own := values[rows])}
            x.setdefault("record", np.arange(1.0, len(rows) + 1))
            if len(rows):
                yield Source(f"{phase} {display_text(name or '')}".strip(), table, rows, x, names)


def _curve_keys(table: Table) -> list[str]:
    return [name for key in table.keys if key not in _NOT_CURVES for name in COLUMNS_OF.get(key, (key,))]


def _is_an_axis(x: Floats) -> bool:
    """Whether these positions would show every record: all are known, and they aren't all the same."""
    return bool(is_drawable(x).all() and (len(x) <= 1 or x.min() < x.max()))
