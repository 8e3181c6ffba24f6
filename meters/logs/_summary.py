"""A log at a glance."""

from collections import Counter
from datetime import timedelta
from typing import Any

import numpy as np

from meters.logs._best import bests, val_table
from meters.logs._display import Displayed, Grid, seconds, shown
from meters.logs._runs import Run
from meters.logs._store import Coded, Store, listed
from meters.logs._table import Column, Floats, Table
from meters.schemas._fields import write_progress
from meters.schemas._records import is_measurement

_MOST_SHOWN = 12


class Summary(Displayed, dict[str, Any]):
    """A dict of plain data, which prints as a table."""

    def _grids(self) -> list[Grid]:
        rows = [("log", ", ".join(self["files"])), ("records", _pairs(self["counts"]))]
        rows.append(("progress", _progress_text(self["progress"])))
        rows += [("best", best_text(best)) for best in self["best"]]
        rows += [(f"last {kind}", _pairs(values)) for kind, values in self["last"].items() if values]
        if self["dt"] is not None:
            rate = self["samples_per_sec"]
            samples = "" if rate is None else f", {shown(rate)} samples/s"
            rows.append(("speed", f"{seconds(self['dt'])} an iteration{samples}"))
        if self["data_share"] is not None:
            rows.append(("waiting for data", f"{self['data_share']:.1%} of the time"))
        rows += [("non-finite", _pairs(self["nonfinite"])), ("restarts", self["restarts"])]
        if self["problems"]:
            rows.append(("unread lines", self["problems"]))
        return [Grid(rows)]


def summarise(store: Store, attempts: Column, problems: int) -> Summary:
    tables = {kind: Table(store, [kind]) for kind in store.counts}
    phase = next(
        (kind.partition("_")[0] for kind in sorted(tables, key=lambda k: not k.startswith("train"))), ""
    )
    whole = Table(store, [f"{phase}_iter", f"{phase}_epoch"])
    return Summary(
        files=list(store.files),
        counts=dict(store.counts),
        progress=_progress(whole),
        best=best_epochs(store),
        last={kind: _last(table) for kind, table in tables.items()},
        **_speed(timed_table(store, phase)),
        nonfinite=_nonfinite(store, attempts),
        restarts=int(np.count_nonzero(np.diff(attempts) > 0)),
        problems=problems,
    )


def best_epochs(store: Store) -> list[dict[str, Any]]:
    table, found = val_table(store), []
    for best in bests(table):
        file = int(table.files[best.row])
        run, epoch, step = Run(store, file), table.numbers("epoch")[best.row], np.nan
        # In a run by steps, a val record's epoch only counts the passes.
        by_steps = (
            "step" in run.iterations and not run.has_many_epochs and (run.val.numbers("epoch") > 1).any()
        )
        if run.has("step") and (by_steps or np.isnan(epoch)):
            epoch, step = (
                np.nan,
                run.places(run.val, "step")[run.val.order.searchsorted(table.order[best.row])],
            )
        place = {"epoch": _whole(epoch), "step": _whole(step), "file": store.files[file]}
        found.append({"name": best.name, "key": best.key, "value": best.value} | place)
    return found


def best_text(best: dict[str, Any]) -> str:
    place = "".join(f" at {unit} {best[unit]}" for unit in ("epoch", "step") if best[unit] is not None)
    name = "" if best["name"] is None else f"{best['name']}: "
    return f"{name}{best['key']} {shown(best['value'])}{place}"


def timed_table(store: Store, phase: str) -> Table:
    """The records to take a phase's times from. Other tools' epoch records hold no mean time."""
    if f"{phase}_iter" not in store.counts:
        epochs = Table(store, [f"{phase}_epoch"])
        if all("_v" in block.columns for block in epochs.blocks):
            return epochs
    return Table(store, [f"{phase}_iter"])


def step_times(table: Table) -> Floats:
    dt = table.numbers("dt")
    return np.where(np.isnan(dt), table.numbers("time_diff"), dt)


def _speed(table: Table) -> dict[str, float | None]:
    dt, data = step_times(table), table.numbers("dt_data")
    samples, rates = table.numbers("samples"), table.numbers("samples_per_sec")
    timed, split, counted = dt >= 0, (dt >= 0) & (data >= 0), (samples > 0) & (rates > 0)
    with np.errstate(all="ignore"):
        speed = {
            "dt": dt[timed].sum() / timed.sum(),
            "samples_per_sec": samples[counted].sum() / (samples[counted] / rates[counted]).sum(),
            "data_share": data[split].sum() / dt[split].sum(),
        }
    return {key: float(value) if np.isfinite(value) else None for key, value in speed.items()}


def _progress(table: Table) -> dict[str, int | None]:
    names = ("epoch", "max_epoch", "iter", "epoch_iters", "step", "eta")
    columns = {name: table.numbers(name) for name in names}
    placed = np.flatnonzero(~np.isnan([columns["epoch"], columns["iter"], columns["step"]]).all(0))
    return {name: _whole(column[placed[-1]]) if len(placed) else None for name, column in columns.items()}


def _last(table: Table) -> dict[str, float | None]:
    block = max(table.blocks, key=lambda block: block.order[-1])
    columns = {key: cells for key, cells in block.columns.items() if not isinstance(cells, Coded)}
    last = {key: listed(cells, ())[-1] for key, cells in columns.items() if is_measurement(key)}
    return {key: value for key, value in last.items() if value is None or type(value) in (int, float)}


def _nonfinite(store: Store, attempts: Column) -> dict[str, int]:
    total: Counter[str] = Counter()
    for block in store.blocks:
        if "_v" not in block.columns:  # Other tools write the NaN itself.
            for key, cells in block.columns.items():
                total[key] += cells.count(None) if type(cells) is tuple else 0
    for phase in ("train", "val", "test"):
        table = Table(store, [f"{phase}_iter", f"{phase}_epoch"])
        if counts := table.nonfinite():
            # An epoch record covers its iteration records, so those count only where it is missing.
            ends = table.per_block(lambda block: block.kind.endswith("_epoch"), bool)
            names, epochs = map(str, table.objects("name")), map(str, table.numbers("epoch"))
            places = list(
                zip(table.files.tolist(), attempts[table.order].tolist(), names, epochs, strict=True)
            )
            ended = {place for place, end in zip(places, ends, strict=True) if end}
            counted = ends | np.array([place not in ended for place in places])
            total.update({key: int(column[counted].sum()) for key, column in counts.items()})
    return dict(+total)


def _whole(number: float) -> int | None:
    return int(number) if abs(number) < 2**63 else None


def _pairs(values: dict[str, Any]) -> str:
    parts = [f"{key} {shown(value)}" for key, value in values.items()]
    more = f", and {len(parts) - _MOST_SHOWN} more" if len(parts) > _MOST_SHOWN else ""
    return ", ".join(parts[:_MOST_SHOWN]) + more or "none"


def _progress_text(progress: dict[str, Any]) -> str:
    parts = [
        f"{unit} {write_progress(progress[unit], progress.get(total))}"
        for unit, total in (("epoch", "max_epoch"), ("iter", "epoch_iters"), ("step", ""))
        if progress[unit] is not None
    ]
    if progress["eta"] is not None:
        parts.append(f"eta {timedelta(seconds=progress['eta'])}")
    return ", ".join(parts) or "unknown"
