"""Records that name their type: ours, PySlowFast's, pycls's and their forks'; and Detectron's."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._decode.batch import Batch, typed_column, whole
from meters.logs._decode.dtypes import durations
from meters.logs._decode.item import Item
from meters.logs._decode.literals import number_or_text
from meters.logs._formats.base import Format, with_standard_names
from meters.logs._formats.mmcv import type_by_mode
from meters.logs._formats.normalise import TEXT_KEYS, converted, is_non_negative
from meters.logs._formats.phases import Rows
from meters.schemas._base import RecordDict
from meters.schemas._records import MODEL_OF_TYPE

_TYPE = re.compile(r"([a-z]+)_(iter|epoch|final)(?:_.*)?")
_PYCLS_ETA = re.compile(r"([0-9]{1,6}),([0-9]{2}):([0-9]{2}):([0-9]{2})")


class PySlowFast(Format):
    """No record depends on another, so these files are converted chunk by chunk."""

    name = "PySlowFast"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return declared_type(item.data) is not None or (item.tagged and _type_of(item.data) is not None)

    def rows(self, batches: Sequence[Batch]) -> Iterator[Rows]:
        for batch in batches:
            for _, rows in batch.group_by(zip(*map(batch.texts, ("_type", "split", "mode")), strict=True)):
                if kind := _type_of(first := rows.first()):
                    typed_by = "split" if "_type" not in first and declared_type(first) else "_type"
                    rows = rows.without(typed_by).rename(epoch="cur_epoch", iter="cur_iter")
                    rows = _with_pycls_eta(rows).with_quoted_numbers(but=TEXT_KEYS)
                    yield Rows(
                        _with_whole_counts(rows) if "_v" in rows else with_standard_names(rows), kind=kind
                    )


class MetersRecords(PySlowFast):
    name = "meters"

    @classmethod
    def matches(cls, item: Item) -> bool:
        return is_meters_record(item.data)

    @classmethod
    def ignores(cls, batch: Batch) -> bool:
        return "learning_rate" in batch  # Transformers prints its own rows beside those of our callback.


class Detectron(PySlowFast):
    name = "Detectron"

    @classmethod
    def matches(cls, item: Item) -> bool:
        data = item.data
        return {"iter", "loss"} <= data.keys() and "eta" in data and not data.keys() & {"step", "mode"}


def is_meters_record(data: RecordDict) -> bool:
    return type(data.get("_v")) is int and type(data.get("_type")) is str and data["_type"] in MODEL_OF_TYPE


def declared_type(data: RecordDict) -> str | None:
    """The record type that the dict itself names, if any. Forks write `train_iter_ssl` or `Val_iter`."""
    if type(data.get("_type")) is str and data["_type"] in MODEL_OF_TYPE:
        return str(data["_type"])
    if data.get("_type") in ("run_start", "run_end"):  # As `meters export` writes those of other formats.
        return str(data["_type"])
    given = data.get("_type", data.get("split"))
    match = _TYPE.fullmatch(given.lower()) if isinstance(given, str) else None
    kind = match and f"{match[1]}_{match[2].replace('final', 'epoch')}"
    return kind if kind in MODEL_OF_TYPE else None


def _type_of(data: RecordDict) -> str | None:
    if "_type" in data:
        return declared_type(data)
    # PySlowFast's AVA records have only a `mode`, and Detectron's have no type at all.
    return (
        declared_type(data)
        or type_by_mode(data)
        or ("train_iter" if {"iter", "loss"} <= data.keys() else None)
    )


def _with_pycls_eta(batch: Batch) -> Batch:
    """pycls writes `"02,10:18:13"`: days, and a time."""
    matches = [_PYCLS_ETA.fullmatch(text or "") for text in batch.texts("eta")]
    if not any(matches):
        return batch
    seconds = np.array([x.groups() if x else (np.nan,) * 4 for x in matches], float) @ (86_400, 3600, 60, 1)
    return batch.assign(eta=converted(batch["eta"], seconds, ~np.isnan(seconds), durations))


def _with_whole_counts(batch: Batch) -> Batch:
    """Our own records, saved again by a tool that writes 3 as `3.0` or as `"3"`."""

    def count(value: object) -> object:
        number = number_or_text(value) if type(value) is str else value
        return int(number) if is_non_negative(number) else value

    nonfinite = [
        {key: count(x) for key, x in each.items()} if type(each) is dict else each
        for each in batch.columns.get("nonfinite", ())
    ]
    version = whole(batch["_v"]) if batch["_v"].dtype == float else None
    return batch.assign(_v=version, nonfinite=typed_column(nonfinite) if nonfinite else None)
