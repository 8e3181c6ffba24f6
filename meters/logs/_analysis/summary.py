"""Computes and prints what `Log.summary` returns."""

import math
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal, TypedDict, overload

import numpy as np

from meters._display import Displayed, Grid, display_text, seconds
from meters._health.finding import FindingKind, loss_key
from meters._health.progress import Status
from meters._health.resources.spans import steps_covered
from meters.logs._analysis.best import default_criteria, val_sets
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.throughput import throughput
from meters.logs._analysis.x_axis import XAxis, has_many_epochs
from meters.logs._table.table import Column, Floats, Table
from meters.schemas._fields import write_progress
from meters.schemas._records import is_measurement

_MAX_SHOWN = 12


class FindingData(TypedDict):
    kind: FindingKind
    key: str | None
    step: int | None
    epoch: int | None
    message: str


class ProgressData(TypedDict):
    epoch: int | None
    max_epoch: int | None
    iter: int | None
    epoch_iters: int | None
    step: int | None
    eta: int | None


class BestData(TypedDict):
    name: str | None
    key: str
    value: float
    epoch: int | None
    step: int | None
    file: str


class Summary(Displayed, dict[str, Any]):
    """A dict of plain data, which prints as a table."""

    if TYPE_CHECKING:

        @overload
        def __getitem__(self, key: Literal["status"]) -> Status: ...
        @overload
        def __getitem__(self, key: Literal["findings"]) -> list[FindingData]: ...
        @overload
        def __getitem__(self, key: Literal["files"]) -> list[str]: ...
        @overload
        def __getitem__(self, key: Literal["format"]) -> str | None: ...
        @overload
        def __getitem__(self, key: Literal["counts", "nonfinite"]) -> dict[str, int]: ...
        @overload
        def __getitem__(self, key: Literal["progress"]) -> ProgressData: ...
        @overload
        def __getitem__(self, key: Literal["best"]) -> list[BestData]: ...
        @overload
        def __getitem__(self, key: Literal["last"]) -> dict[str, dict[str, float | None]]: ...
        @overload
        def __getitem__(
            self, key: Literal["dt", "samples_per_sec", "rank_samples_per_sec", "data_share"]
        ) -> float | None: ...
        @overload
        def __getitem__(self, key: Literal["runs", "restarts", "problems"]) -> int: ...
        @overload
        def __getitem__(self, key: str) -> Any: ...
        def __getitem__(self, key: str) -> Any: ...

    def _grids(self) -> list[Grid]:
        rows: list[tuple[str, object]] = [("status", self["status"])]
        rows += [("finding", finding["message"]) for finding in self["findings"]]
        rows += [
            ("log", ", ".join(self["files"])),
            ("format", self["format"]),
            ("records", _pairs(self["counts"])),
        ]
        if "plain text" in (self["format"] or ""):
            rows.insert(-1, ("", "guessed: `meters explain` shows how, and --pattern overrides it"))
        if len(self["files"]) > 1:
            rows.insert(
                -1, ("", "these files are taken for the parts of one run; `meters runs` compares runs")
            )
        if self["runs"] > 1:
            rows.append(
                ("runs", f"{self['runs']} from the start; this is the last, and `meters runs` lists all")
            )
        rows.append(("progress", _progress_text(self["progress"], self["status"] == "running")))
        rows += [("best", best_text(best)) for best in self["best"][:_MAX_SHOWN]]
        main_keys, last = [best["key"] for best in self["best"][:_MAX_SHOWN]], self["last"]
        named = [list(values.items()) for kind, values in last.items() if "/" in kind]
        for kind, values in list(last.items())[: 3 * _MAX_SHOWN]:
            if values and ("/" in kind or list(values.items()) not in named):
                rows.append((f"last {kind}", _pairs(_main_first(values, main_keys))))
        if self["dt"] is not None:
            rates = {
                "": self["samples_per_sec"],
                " on one of several ranks": self.get("rank_samples_per_sec"),
            }
            samples = "".join(f", {display_text(x)} samples/s{whose}" for whose, x in rates.items() if x)
            rows.append(("speed", f"{seconds(self['dt'])} an iteration (median){samples}"))
        if self["data_share"] is not None:
            rows.append(("waiting for data", f"{self['data_share']:.1%} of the time"))
        rows += [("non-finite", _pairs(self["nonfinite"])), ("restarts", self["restarts"])]
        if self["problems"]:
            rows.append(("unread lines", self["problems"]))
        return [Grid(rows)]


def summarise(contents: Contents, problems: int) -> Summary:
    restarts, health = contents.restarts, contents.health()
    return Summary(
        status=health.status,
        findings=[finding._asdict() for finding in health.findings],
        files=[file.name for file in contents.files],
        format=", ".join(dict.fromkeys(file.format for file in contents.files if file.format)) or None,
        counts=dict(contents.store.counts),
        runs=len(restarts.run_starts) - len(restarts.files) + bool(restarts.files),
        progress=progress(contents),
        best=best_epochs(contents),
        last=_last_values(contents),
        **speed(contents),
        nonfinite=_nonfinite_counts(contents),
        restarts=restarts.count,
        problems=problems,
    )


def best_epochs(contents: Contents) -> list[BestData]:
    table, found = contents.val_table(), list[BestData]()
    chosen = contents.bests
    epochs, steps = _val_positions(contents, table) if chosen else (np.zeros(0), np.zeros(0))
    for name, key, value, row, _ in chosen:
        epoch, step, file = (
            _int_or_none(epochs[row]),
            _int_or_none(steps[row]),
            contents.files[table.files[row]].name,
        )
        found.append(BestData(name=name, key=key, value=value, epoch=epoch, step=step, file=file))
    return found


def best_text(best: BestData) -> str:
    positions = (("epoch", best["epoch"]), ("step", best["step"]))
    position = ", ".join(f"{unit} {number}" for unit, number in positions if number is not None)
    name = "" if best["name"] is None else f"{best['name']}: "
    return f"{name}{best['key']} {display_text(best['value'])}{position and ' at '}{position}"


def timed_table(contents: Contents, phase: str) -> Table:
    """The records to take a phase's times from. Other tools' epoch records hold no mean time."""
    if f"{phase}_iter" not in contents.store.counts:
        epochs = contents.table(f"{phase}_epoch")
        if epochs.has("_v").all():
            return epochs
    return contents.table(f"{phase}_iter")


def step_times(table: Table) -> Floats:
    dt = table.numbers("dt")
    return np.where(np.isnan(dt), table.numbers("time_diff"), dt)


def speed(contents: Contents) -> dict[str, float | None]:
    table = timed_table(contents, _main_phase(contents))
    selected = contents.restarts.in_last_run[table.order]
    dt, data = step_times(table)[selected], table.numbers("dt_data")[selected]
    timed, split = dt >= 0, (dt >= 0) & (data >= 0)
    with np.errstate(all="ignore"):
        steps = steps_covered(*(table.numbers(key)[selected][split] for key in ("epoch", "iter", "step")))
        figures = {
            "dt": np.median(dt[timed]) if timed.any() else np.nan,
            "data_share": (data[split] * steps).sum() / (dt[split] * steps).sum(),
        }
    rates = sample_rates(contents, table)
    return {key: float(value) if np.isfinite(value) else None for key, value in figures.items()} | rates


def sample_rates(contents: Contents, timed: Table | None = None) -> dict[str, float | None]:
    """`timed` is the main phase's `timed_table`, where the caller has it already."""
    phase = _main_phase(contents)
    timed = timed_table(contents, phase) if timed is None else timed
    return throughput(contents, timed, contents.table(f"{phase}_epoch"))


def progress(contents: Contents) -> ProgressData:
    phase = _main_phase(contents)
    table = contents.table(f"{phase}_iter", f"{phase}_epoch")
    last = _last_position(table)
    ends = contents.table("run_end")
    has_ended = phase in ("train", "run") and len(ends) and (ends.order[-1] > table.order).all()
    end = _int_or_none(ends.numbers("step")[-1]) if has_ended else None
    if last["iter"] is None and (end or 0) > (last["step"] or 0):  # The run went on after its last log point.
        last["step"] = end
    return ProgressData(**last)  # type: ignore[typeddict-item, no-any-return]


def _last_position(table: Table) -> dict[str, int | None]:
    """That of the last row which has one."""
    row = len(table) - 1
    if row >= 0 and not _has_position(last := _position_at(table, row)):
        iters = np.where(table.is_epoch, np.nan, table.numbers("iter"))
        rows = np.flatnonzero(~np.isnan([table.numbers("epoch"), iters, table.numbers("step")]).all(0))
        row = rows[-1] if len(rows) else -1
        last = _position_at(table, row)
    return {name: _int_or_none(last[name]) if row >= 0 else None for name in ProgressData.__annotations__}


def _position_at(table: Table, row: int) -> dict[str, float]:
    position = table.numbers_at(row, ProgressData.__annotations__)
    return (
        position | {"iter": math.nan} if table.is_epoch[row] else position
    )  # MMCV's is the val set's length.


def _has_position(position: dict[str, float]) -> bool:
    return not all(math.isnan(position[name]) for name in ("epoch", "iter", "step"))


def _main_phase(contents: Contents) -> str:
    """`train`; or in a log without training, the first phase that it has."""
    kinds = sorted(
        contents.store.counts,
        key=lambda kind: (not kind.startswith("train"), kind == "stall", kind.startswith("run")),
    )
    return kinds[0].partition("_")[0] if kinds else ""


def _val_positions(contents: Contents, table: Table) -> tuple[Floats, Floats]:
    """Each val record's epoch and step, with NaN for whichever would mislead."""
    epochs, steps = table.numbers("epoch"), np.full(len(table), np.nan)
    numbers = [file.number for file in contents.restarts.files]
    for number, file in zip(numbers, contents.by_file(), strict=True):
        selected = table.files == number
        if file.files[0].has_typed_records and not np.isnan(epochs[selected]).any() and has_many_epochs(file):
            continue  # Its epochs say it all.
        axis = XAxis(file)
        if axis.has("step") and selected.sum() == len(axis.val):
            # In a step-based run, a val record's epoch only counts the passes, or is the same for many.
            is_one_epoch = "step" in axis.iterations and not axis.has_many_epochs
            by_steps = (is_one_epoch and selected.sum() > 1) | np.isnan(epochs[selected])
            steps[selected] = np.where(
                by_steps | (not file.files[0].has_typed_records), axis.of(axis.val, "step"), np.nan
            )
            epochs[selected] = np.where(by_steps, np.nan, epochs[selected])
    return epochs, steps


def _last_values(contents: Contents) -> dict[str, dict[str, float | None]]:
    last = {}
    for kind in (each for each in contents.store.counts if each != "stall"):
        table = contents.table(kind)
        selected = contents.restarts.current[table.order]
        # Prefer the last row with a loss: Lightning also writes rows with only a learning rate.
        with_loss = selected & table.has("loss") if kind.startswith("train") else selected
        rows = np.flatnonzero(with_loss if with_loss.any() else selected)[-1:].tolist()
        named = {
            f"{kind}/{name}": each[-1] for name, each in val_sets(table, selected).items() if name is not None
        }
        unnamed = np.flatnonzero(selected & ~table.has("name"))[-1:].tolist() if named else []
        for label, row in (dict(zip([kind], unnamed or rows, strict=False)) | named).items():
            values = ((key, value) for key, value in table.record_at(row).items() if is_measurement(key))
            last[label] = {key: x for key, x in values if x is None or type(x) in (int, float)}
            last[label].pop("epochs_done", None)
    return last


def _nonfinite_counts(contents: Contents) -> dict[str, int]:
    total: Counter[str] = Counter()
    restarts = contents.restarts
    for phase in ("train", "val", "test"):
        table = contents.table(f"{phase}_iter", f"{phase}_epoch")
        selected = restarts.in_last_run[table.order]
        # Our logs count NaNs in `nonfinite`. In other tools' logs they are nulls.
        nulls = table.count_nulls(selected)
        in_order = table.keys if len(nulls) > 1 else nulls
        total.update({key: nulls[key] for key in in_order if key in nulls and key not in table.nonfinite})
        if table.nonfinite:
            counted = selected & _rows_to_count(table, restarts.attempt[table.order])
            total.update({key: int(column[counted].sum()) for key, column in table.nonfinite.items()})
    return dict(+total)


def _rows_to_count(table: Table, attempts: Column) -> Column:
    """Epoch records, and the iteration records of epochs without one, so that no NaN counts twice."""
    sets = np.zeros(len(table))
    for number, rows in enumerate(val_sets(table, np.ones(len(table), bool)).values()):
        sets[rows] = number
    columns = np.array([table.files, attempts, sets, np.fmax(table.numbers("epoch"), -1)])
    # Neighbours mostly share their epoch, so only the first row of each series is looked up.
    is_first = np.append(True, (columns[:, 1:] != columns[:, :-1]).any(0))
    ended = set(map(tuple, columns[:, table.is_epoch].T.tolist()))
    has_ended = np.array([tuple(epoch) in ended for epoch in columns[:, is_first].T.tolist()])
    counted: Column = table.is_epoch | ~has_ended[np.cumsum(is_first) - 1]
    return counted


def _int_or_none(number: float) -> int | None:
    return int(number) if abs(number) < 2**63 else None


def _main_first(values: dict[str, Any], main_keys: Sequence[str]) -> dict[str, Any]:
    first = [
        loss_key(values),
        *main_keys,
        *(criterion[4:] for criterion in islice(default_criteria(values), 1)),
        "lr",
    ]
    return {key: values[key] for key in first if key in values and key is not None} | values


def _pairs(values: dict[str, Any]) -> str:
    parts = [f"{key} {display_text(value)}" for key, value in values.items()]
    more = f", and {len(parts) - _MAX_SHOWN} more" if len(parts) > _MAX_SHOWN else ""
    return ", ".join(parts[:_MAX_SHOWN]) + more or "none"


def _progress_text(progress: ProgressData, is_running: bool) -> str:
    positions = (
        ("epoch", progress["epoch"], progress["max_epoch"]),
        ("iter", progress["iter"], progress["epoch_iters"]),
        ("step", progress["step"], None),
    )
    parts = [
        f"{unit} {write_progress(number, total)}" for unit, number, total in positions if number is not None
    ]
    if progress["eta"] is not None and is_running:
        parts.append(f"eta {timedelta(seconds=progress['eta'])}")
    return ", ".join(parts) or "unknown"
