"""The records as JSON Schema, for tools in any language."""

from typing import Any

from meters.schemas._base import Record
from meters.schemas._patterns import PATTERNS
from meters.schemas._records import MODEL_OF_TYPE, MODELS, PLACED_TYPES, POSITION_KEYS

_DRAFT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}


def json_schema(model: type[Record] | None = None) -> dict[str, Any]:
    """The JSON Schema (Draft 2020-12) of every record type, or of one record class."""
    if model is not None:
        # Apart from `properties`: Ajv's strict mode refuses a key that is in both.
        return _DRAFT | _schema_of(model) | {"allOf": [_patterns()]}
    return _DRAFT | {
        "title": "Record",
        "description": "One line of a meters log.",
        "type": "object",
        "required": ["_type"],
        "properties": {"_type": {"description": "The kind of record.", "enum": list(MODEL_OF_TYPE)}},
        **_patterns(),
        # With if/then a validator reports the faults under the record's own type; oneOf would list all.
        "allOf": [
            {"if": _is_one_of(_types_of(model)), "then": {"$ref": f"#/$defs/{model.__name__}"}}
            for model in MODELS
        ],
        "$defs": {model.__name__: _schema_of(model) for model in MODELS},
    }


def _patterns() -> dict[str, Any]:
    return {"patternProperties": {pattern.regex: pattern.json_schema() for pattern in PATTERNS}}


def _types_of(model: type[Record]) -> list[str]:
    return [kind for kind, other in MODEL_OF_TYPE.items() if other is model]


def _is_one_of(kinds: list[str]) -> dict[str, Any]:
    return {"properties": {"_type": {"enum": kinds}}, "required": ["_type"]}


def _schema_of(model: type[Record]) -> dict[str, Any]:
    schema = model.model_json_schema(by_alias=True)
    for field in schema["properties"].values():
        field.pop("title", None)
        field.pop("default", None)
    if placed := [kind for kind in _types_of(model) if kind in PLACED_TYPES]:
        positions = [
            {"required": [key], "properties": {key: {"not": {"type": "null"}}}} for key in POSITION_KEYS
        ]
        schema |= {"if": _is_one_of(placed), "then": {"anyOf": positions}}
    return schema
