"""Other tools' records, as ours. A new dialect is one function, and its place in DIALECTS.

A dialect takes a dict, and returns the records in it, or None if the dict isn't of its kind. It only settles
types and renames keys: `respell` then does what all dialects share.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import lru_cache
from typing import Any

from meters.logs._literals import read_number
from meters.logs._scan import Found
from meters.schemas._base import Wire
from meters.schemas._fields import FORMAT_VERSION, LONGEST_ETA, write_size
from meters.schemas._records import MODEL_OF_TYPE

_TYPE = re.compile(r"([a-z]+)_(iter|epoch|final)(?:_.*)?")
_MEASURED = re.compile(r"(?i)^(?:cur_)?(?:epoch|iter)$|loss$|map$|acc|top[0-9]")
_PYCLS_ETA = re.compile(r"([0-9]{1,6}),([0-9]{2}):([0-9]{2}):([0-9]{2})")
_RENAMED = {"cur_epoch": "epoch", "cur_iter": "iter", "time": "dt", "data_time": "dt_data"}
_TEXT_KEYS = frozenset({"_type", "epoch", "iter", "cur_epoch", "cur_iter", "eta", "name", "mode", "split"})


class NotARecord(ValueError):
    """It looks like a record, and no dialect reads it."""


def pyslowfast(data: Wire) -> list[Wire] | None:
    """Also pycls, and the forks that write `train_iter_ssl` or `Val_iter`."""
    key = "_type" if "_type" in data else "split"
    match = _TYPE.fullmatch(data[key].lower()) if isinstance(data.get(key), str) else None
    if match and (kind := f"{match[1]}_{match[2].replace('final', 'epoch')}") in MODEL_OF_TYPE:
        return [_typed(kind, data, without=key)]
    return [] if key == "_type" else None


def mmcv(data: Wire) -> list[Wire] | None:
    """Also PySlowFast's AVA records that have no type."""
    mode = data.get("mode")
    measured = (key for key, value in data.items() if _MEASURED.search(key) and not isinstance(value, dict))
    if mode not in ("train", "val", "test") or not any(measured):
        return None
    if mode == "train":
        return [_typed("train_iter", data)] if "iter" in data or "cur_iter" in data else None
    return [_typed(f"{mode}_epoch", data)]


def detectron2(data: Wire) -> list[Wire] | None:
    if type(data.get("iteration")) is not int:
        return None
    kind = "train_iter" if "total_loss" in data or "eta_seconds" in data else "val_epoch"
    wire = _typed(kind, data, without="iteration") | {"step": data["iteration"] + 1}
    _rename(wire, "total_loss", "loss")
    _rename(wire, "eta_seconds", "eta")
    return [wire]


def detr(data: Wire) -> list[Wire] | None:
    """Also DeiT and MAE."""
    if type(data.get("epoch")) is not int or not {"train_loss", "train_lr", "test_loss"} & data.keys():
        return None
    parts = {"train_epoch": ("train_",), "val_epoch": ("test_",)}
    if not any(key.startswith("test_") for key in data):
        parts["val_epoch"] = ("val_",)
    prefixes = parts["train_epoch"] + parts["val_epoch"]
    shared = {key: value for key, value in data.items() if not key.startswith(prefixes)}
    shared["epoch"] += 1
    return [
        _typed(kind, shared | own)
        for kind, prefix in parts.items()
        if (own := {key.partition("_")[2]: value for key, value in data.items() if key.startswith(prefix)})
    ]


def mmengine(data: Wire) -> list[Wire] | None:
    if (
        type(data.get("step")) is not int
        or len(data) < 2
        or any(isinstance(v, str | dict) for v in data.values())
    ):
        return None
    if "loss" in data or {"lr", "time"} <= data.keys():  # A GAN's lines have no `loss`.
        return [_typed("train_iter", data)]
    wire = _typed("val_epoch", data)
    _rename(wire, "step", "epoch")
    return [wire]


def detectron(data: Wire) -> list[Wire] | None:
    return [_typed("train_iter", data)] if "iter" in data and "loss" in data else None


DIALECTS: tuple[Callable[[Wire], list[Wire] | None], ...] = (
    pyslowfast,
    mmcv,
    detectron2,
    detr,
    mmengine,
    detectron,
)
# Its keys are common words, which a config behind a logger's prefix has too.
_WITHOUT_PREFIX = (mmengine,)


def records_in(found: Found) -> list[Wire]:
    """The records in a dict from a log: none if it is something else, such as a config."""
    data = found.data
    version, kind = data.get("_v"), data.get("_type")
    if type(version) is int and isinstance(kind, str):
        if version > FORMAT_VERSION:
            raise NotARecord(f"has format {version}, which is newer than {FORMAT_VERSION}; upgrade meters")
        if kind in MODEL_OF_TYPE:
            return [data]
    for dialect in DIALECTS:
        if dialect in _WITHOUT_PREFIX and not found.alone:
            continue
        if (records := dialect(data)) is not None:
            return [respell(wire) for wire in records]
    if found.tagged or isinstance(data.get("loss"), float):
        raise NotARecord("has no _type, and is in no dialect that meters knows")
    return []


def respell(wire: Wire) -> Wire:
    for key, value in wire.items():
        if type(value) is str and key not in _TEXT_KEYS:
            with suppress(ValueError):
                wire[key] = read_number(value)
    for old, new in _RENAMED.items():
        # `time` may also be a time of day, as text.
        if old.startswith("cur_") or not isinstance(wire.get(old), str):
            _rename(wire, old, new)
    for key in ("epoch", "iter"):
        if _is_amount(wire.get(key)) and wire[key] == int(wire[key]):
            wire[key] = str(int(wire[key]))
    for key in ("mem", "memory"):
        if _is_amount(wire.get(key)) and "gpu_mem" not in wire:
            wire["gpu_mem"] = _size(wire.pop(key))
    eta = wire.get("eta")
    if isinstance(eta, str) and (match := _PYCLS_ETA.fullmatch(eta)):
        days, hours, minutes, seconds = map(int, match.groups())
        wire["eta"] = str(timedelta(days, hours * 3600 + minutes * 60 + seconds))
    elif _is_amount(eta):
        wire["eta"] = str(timedelta(seconds=wire["eta"]))
    return wire


def _typed(kind: str, data: Wire, without: str = "_type") -> Wire:
    return {"_type": kind} | {key: value for key, value in data.items() if key != without}


def _rename(wire: Wire, old: str, new: str) -> None:
    if old in wire and new not in wire:
        wire[new] = wire.pop(old)


def _is_amount(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= LONGEST_ETA


@lru_cache(maxsize=256)
def _size(mebibytes: float) -> str:
    return write_size(mebibytes / 1024)
