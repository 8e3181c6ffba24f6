"""The strict way from a line to a record."""

import reprlib
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from pydantic import ValidationError

from meters.schemas._base import in_order
from meters.schemas._fields import FORMAT_VERSION
from meters.schemas._records import MODEL_OF_TYPE, PLACED_TYPES, POSITION_KEYS, Stats


class InvalidRecord(ValueError):
    """Holds each key at fault, with what is wrong with it."""

    def __init__(self, *faults: tuple[str, str]) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        return "; ".join(f"{key}: {fault}" for key, fault in self.faults)


def parse_record(line_or_dict: str | bytes | Mapping[str, Any]) -> Stats:
    """Check one line of JSON, or its data, and return it as a typed record.

    Raises a ValueError that names each key at fault. Unknown keys are kept.
    """
    data: object = line_or_dict
    if isinstance(data, str | bytes):
        try:
            data = orjson.loads(data)
        except orjson.JSONDecodeError as error:
            raise InvalidRecord(("record", f"is not strict JSON: {error}")) from None
    if not isinstance(data, Mapping):
        raise InvalidRecord(("record", f"should be a JSON object, not {reprlib.repr(data)}"))
    wire = dict(data)

    version, kind = wire.get("_v"), wire.get("_type")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InvalidRecord(("_v", f"format {version} is newer than {FORMAT_VERSION}; upgrade meters"))
    if not isinstance(kind, str) or kind not in MODEL_OF_TYPE:
        found = f"not {reprlib.repr(kind)}" if "_type" in wire else "but is missing"
        raise InvalidRecord(("_type", f"should be one of {', '.join(MODEL_OF_TYPE)}, {found}"))

    faults = []
    if kind in PLACED_TYPES and all(wire.get(key) is None for key in POSITION_KEYS):
        faults.append(("epoch", f"a {kind} record needs one of {', '.join(POSITION_KEYS)}"))
    try:
        record = MODEL_OF_TYPE[kind].model_validate(wire)
    except ValidationError as error:
        faults += _faults(error, wire)
    if faults:
        raise InvalidRecord(*faults)
    return in_order(record, wire)


def _faults(error: ValidationError, wire: dict[str, Any]) -> Iterator[tuple[str, str]]:
    for detail in error.errors():
        if detail["type"] == "keys":
            for key, fault in detail["ctx"]["faults"]:
                yield key, f"{fault}, not {reprlib.repr(wire[key])}"
        else:
            fault = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
            yield ".".join(map(str, detail["loc"])), f"{fault}, not {reprlib.repr(detail['input'])}"
