"""A run's settings, as data that is safe to write into a log."""

import dataclasses
import math
import sys
from argparse import Namespace
from collections.abc import Mapping
from itertools import pairwise
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel

from meters._masking import MASK, Secrecy, masked_text, secrecy_of

_DEEPEST = 32
_LARGEST_ARRAY = 1000


def plain_config(config: object) -> dict[str, Any]:
    if _fields(config) is None:
        raise TypeError(
            "config must be a mapping, a dataclass, a Namespace, a pydantic model or an OmegaConf, "
            f"not {type(config).__name__}"
        )
    plain: dict[str, Any] = _plain(config, Secrecy.NONE, ())
    return plain


def plain_text(thing: object) -> str:
    """Its `str`, as UTF-8 can hold it."""
    return (str.__str__(thing) if isinstance(thing, str) else str(thing)).encode(errors="replace").decode()


def _plain(value: Any, secrecy: Secrecy, parents: tuple[int, ...]) -> Any:
    if id(value) in parents or len(parents) > _DEEPEST:
        return "..."
    parents, value = (*parents, id(value)), _without_omegaconf(value)
    if (fields := _fields(value)) is not None:
        named = {plain_text(name): each for name, each in fields.items()}
        if _is_numbering(named):
            return {name: _plain(each, secrecy, parents) for name, each in named.items()}
        return {name: _plain(each, max(secrecy, secrecy_of(name)), parents) for name, each in named.items()}
    if hasattr(value, "tolist") and not isinstance(value, type):
        value = value.tolist() if math.prod(getattr(value, "shape", ())) <= _LARGEST_ARRAY else value
    if isinstance(value, list | tuple):
        return [
            _plain(each, max(secrecy, _secrecy_after(before, each)), parents)
            for before, each in pairwise([None, *value])
        ]
    if value is None or isinstance(value, bool):
        return value
    if secrecy is Secrecy.ALL:
        return MASK
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    return masked_text(plain_text(value), secrecy)


def _is_numbering(fields: dict[str, Any]) -> bool:
    """As `label2id` is. Its names are classes, and one may well be called `password`."""
    numbers = [each for each in fields.values() if type(each) is int]
    return len(numbers) > 1 and sorted(numbers) == list(range(len(fields)))


def _secrecy_after(before: object, value: object) -> Secrecy:
    """In a list such as `sys.argv`, an option is the name of the value that follows it."""
    is_option = isinstance(before, str) and before.startswith("--") and "=" not in before
    return secrecy_of(str(before)) if is_option and not str(value).startswith("--") else Secrecy.NONE


def _fields(value: Any) -> Mapping[Any, Any] | None:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}
    if isinstance(value, Namespace | SimpleNamespace):
        return vars(value)
    if isinstance(value, BaseModel):
        return dict(value)
    return value if isinstance(value, Mapping) else None


def _without_omegaconf(value: Any) -> Any:
    library = sys.modules.get("omegaconf")
    if library is None or not library.OmegaConf.is_config(value):
        return value
    try:
        return library.OmegaConf.to_container(value, resolve=True)
    except library.errors.OmegaConfBaseException:
        return library.OmegaConf.to_container(value, resolve=False)
