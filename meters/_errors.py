"""The package's warning, and the errors that every part of it raises alike."""

import contextlib
import operator
import os
import re
import sys
import warnings
from collections.abc import Sized
from importlib import import_module
from types import FrameType
from typing import Any

PACKAGE_FOLDER = os.path.dirname(__file__) + os.sep
_NOT_THE_CALLERS = (PACKAGE_FOLDER, contextlib.__file__)  # Our context managers run inside contextlib.


class MetersWarning(UserWarning):
    """Something needs your attention, but the work goes on."""


def warn(message: str) -> None:
    """Warn, pointing at the nearest line of the caller's own code."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_NOT_THE_CALLERS):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MetersWarning, stacklevel=level)


class WarnOnce:
    def __init__(self) -> None:
        self._topics: set[str] = set()

    def is_new(self, topic: str) -> bool:
        """True the first time that it is asked about `topic`."""
        is_new = topic not in self._topics
        self._topics.add(topic)
        return is_new

    def warn(self, message: str, topic: str | None = None) -> None:
        if self.is_new(topic or message):
            warn(message)


def require(module: str, extra: str) -> Any:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"this needs {module.partition('.')[0]}, which the {extra!r} extra brings: "
            f"pip install 'meters[{extra}]' ({error})",
            name=module,
        ) from error


def whole_number(name: str, value: Any, least: int) -> int:
    """Return the argument called `name` as an int of at least `least`."""
    if type(value) is int and least <= value < 2**53:
        return value
    if type(value) is not int:
        # Reading a tensor that is on an accelerator would wait for it.
        if isinstance(value, bool) or not getattr(value, "is_cpu", True):
            raise TypeError(f"{name} must be an int, not {type(value).__name__}")
        try:
            value = operator.index(value)
        except TypeError:
            raise TypeError(f"{name} must be an int, not {value!r}") from None
    if not least <= value < 2**53:
        bound = f"at least {least}" if value < least else "below 2**53"
        raise ValueError(f"{name} must be {bound}, not {value}")
    return int(value)


def label_text(name: str, value: object) -> str:
    """Return the argument called `name` as text that can stand in a record."""
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, not {value!r}")
    if not value or not value.isprintable():
        raise ValueError(f"{name} must be printable text and not empty, not {value!r}")
    return str.__str__(value)  # A plain str, also of a subclass such as an enum: orjson takes no other key.


def local_path(name: str, path: "str | os.PathLike[str]") -> str:
    """Return the argument called `name` as an absolute path, which is found again after a chdir."""
    # One slash, since pathlib folds the two of a URL.
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", os.fsdecode(path)):
        raise ValueError(
            f"{name} is the URL {os.fsdecode(path)!r}, and meters writes only to a file system; "
            "pass a local path, and upload the file afterwards"
        )
    return os.path.abspath(os.path.expanduser(path))


def known_length(thing: object) -> int | None:
    # A DataLoader over an IterableDataset has a __len__ that raises.
    try:
        return len(thing) if isinstance(thing, Sized) else None
    except (TypeError, NotImplementedError):
        return None
