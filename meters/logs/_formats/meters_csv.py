"""The CSV that `meters export` writes. Its columns are put back together, into the records that they were."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from typing import Any

import numpy as np
import orjson

from meters.logs._decode.batch import Batch, typed_column, whole
from meters.logs._decode.dtypes import Array, durations, memory, progress, sizes
from meters.logs._decode.item import Item
from meters.logs._decode.literals import to_strict_json
from meters.logs._formats.phases import Rows
from meters.logs._formats.pyslowfast import PySlowFast, declared_type
from meters.logs._keys import EXPORT_COLUMNS
from meters.schemas._base import TABLE_COLUMNS

_TOTAL_OF = {"epoch": "max_epoch", "iter": "epoch_iters", "cur_epoch": ""}
_BOOLEANS = {"True": True, "False": False}


class MetersCsv(PySlowFast):
    name = "meters CSV"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return item.data.keys() >= EXPORT_COLUMNS

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in batches:
            is_one_type = next(iter(batch)) != "_type"
            labels = zip(batch.texts("_type"), batch.texts("_nulls"), strict=True)
            for (label, nulls), rows in batch.group_by(labels):
                if kind := declared_type({"_type": label}):
                    # Without train records, only these columns can show a restart.
                    keeps_restarts = is_one_type and not kind.startswith("train")
                    for is_kept, part in rows.split(_shows_restart(rows) & keeps_restarts):
                        yield Rows(_as_records(part, nulls, keeps_restarts=is_kept), kind=kind)


def _shows_restart(batch: Batch) -> Array:
    is_superseded = np.array([text == "True" for text in batch.texts("superseded")], bool)
    shows: Array = is_superseded | (batch.numbers("attempt") > 1)
    return shows


def _as_records(batch: Batch, nulls: str | None, *, keeps_restarts: bool) -> Batch:
    texts = {key: batch[key] for key in batch if batch[key].dtype == object and key != "timestamp"}
    batch = batch.assign(**{key: typed_column(list(map(_value, x))) for key, x in texts.items()})
    batch = _with_nonfinite(_with_units(batch))
    restarts = batch.pick({f"_{key}": key for key in ("attempt", "superseded") if key in batch})
    is_added = batch.holds("superseded", bool).all()  # A log's own `superseded` may be anything.
    batch = batch.without("_type", "_nulls", *TABLE_COLUMNS, *["superseded"] * bool(is_added))
    batch = batch.map_names(lambda key: key[:-1] if key[:-1] in TABLE_COLUMNS and key[-1] == "_" else key)
    batch = batch.map_names(_unescaped)
    if type(keys := _value(nulls)) is list:
        batch = batch.assign(**{str(key): np.full(len(batch), None) for key in keys if key != "_type"})
    return batch | restarts if keeps_restarts else batch


def _with_units(batch: Batch) -> Batch:
    def is_known(key: str) -> bool:
        return not np.isnan(batch.counts(key)).any()

    columns = {
        key: progress(batch.counts(key), batch.counts(total))
        for key, total in _TOTAL_OF.items()
        if is_known(key)
    }
    for key, convert in (("eta", durations), ("gpu_mem", sizes), ("gpu_reserved", sizes), ("_v", whole)):
        if is_known(key):
            columns[key] = convert(batch.counts(key))
    if is_known("ram_used") and is_known("ram_total"):
        batch |= batch.pick({"RAM": "ram_used"})
        columns["RAM"] = memory(batch.counts("ram_used"), batch.counts("ram_total"))
    if "timestamp" in batch:
        columns["timestamp"] = typed_column(list(map(_seconds, batch["timestamp"].tolist())))
    if "name" in batch:  # That of Lightning's first loader is "0".
        columns["name"] = np.array(list(map(str, batch["name"].tolist())), object)
    return batch.assign(**columns)


def _with_nonfinite(batch: Batch) -> Batch:
    if "_v" not in batch or not batch.holds("nonfinite", int).all():
        return batch
    counts = batch.only(key for key in batch if key.startswith("nonfinite/"))
    nonfinite = [
        {key.removeprefix("nonfinite/"): count for key, count in row.items() if count}
        for row in counts.dicts()
    ]
    return batch.without(*counts).assign(nonfinite=typed_column(nonfinite) if nonfinite else {})


def _value(cell: Any) -> Any:
    if type(cell) is not str:
        return cell
    if cell.startswith(("[", "{")):
        with suppress(ValueError):
            return to_strict_json(orjson.loads(cell), depth=2)
    return _BOOLEANS.get(cell, _unescaped(cell))


def _unescaped(text: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it."""
    return text[1:] if text[:1] == "'" and text[1:].lstrip().startswith(("=", "+", "-", "@")) else text


def _seconds(cell: Any) -> Any:
    if type(cell) is str and cell.endswith("Z"):
        with suppress(ValueError):
            return datetime.fromisoformat(f"{cell[:-1]}+00:00").timestamp()
    return cell
