"""The files that follow from the code. `make schemas` writes them, and a test fails when they drift."""

import inspect
import json
import re
from importlib import import_module
from pathlib import Path

import meters
from meters.schemas import Record, json_schema
from meters.schemas._patterns import PATTERNS
from meters.schemas._records import MODELS

ROOT = Path(__file__).parent.parent
INTEGRATIONS = ("integrations.lightning", "integrations.transformers")
MARKER = "<!-- The rest of this page is written by `make schemas`. -->\n"


def files():
    schemas = {"record": json_schema()} | {snake(model): json_schema(model) for model in MODELS}
    made = {
        ROOT / f"schemas/{name}.schema.json": json.dumps(each, indent=2) + "\n"
        for name, each in schemas.items()
    }
    page = ROOT / "docs/records.md"
    made[page] = page.read_text().partition(MARKER)[0] + MARKER + key_tables()
    made[ROOT / "tests/data/signatures.txt"] = "".join(f"{line}\n" for line in signatures())
    return made


def snake(model):
    return re.sub(r"(?<!^)(?=[A-Z])", "_", model.__name__).lower()


def key_tables():
    holders_of = {}
    for model in MODELS:
        for name, field in model.model_fields.items():
            row = f"| `{field.alias or name}` | {field.description} |\n"
            holders_of.setdefault(row, []).append(snake(model).removesuffix("_stats"))
    groups = {}
    for row, holders in holders_of.items():
        groups.setdefault(tuple(holders), []).append(row)
    text = ""
    for holders, rows in groups.items():
        title = "every record" if len(holders) == len(MODELS) else ", ".join(f"`{kind}`" for kind in holders)
        text += f"\n## Keys of {title}\n\n| key | meaning |\n|---|---|\n{''.join(rows)}"
    rows = [f"| `{pattern.example}` | {pattern.description} |\n" for pattern in PATTERNS]
    return f"{text}\n## Keys whose names you shape\n\n| such as | meaning |\n|---|---|\n{''.join(rows)}"


def signatures():
    for package in (
        meters,
        *(import_module(f"meters.{name}") for name in (*meters._PACKAGES, *INTEGRATIONS)),
    ):
        for name in package.__all__:
            yield from describe(f"{package.__name__}.{name}", getattr(package, name))


def describe(name, thing):
    if inspect.isclass(thing) and issubclass(thing, Record):
        yield f"{name}: {' '.join(sorted(thing.model_fields))}"
    elif not callable(thing) or (inspect.isclass(thing) and issubclass(thing, Warning | dict)):
        yield name
    else:
        signature = inspect.signature(thing)
        bare = [parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()]
        yield f"{name}{inspect.Signature(bare)}"
    # What a meter calls on a metric, or a trainer on a callback, is no concern of users.
    if inspect.isclass(thing) and (
        not name.startswith(("meters.metrics", "meters.integrations")) or name.endswith(".Metric")
    ):
        for member, value in inspect.getmembers(thing):
            function = value.fget if isinstance(value, property) else value
            if not member.startswith("_") and str(getattr(function, "__module__", "")).startswith("meters."):
                yield from describe(f"{name}.{member}", value)


if __name__ == "__main__":
    for path, text in files().items():
        path.write_text(text)
