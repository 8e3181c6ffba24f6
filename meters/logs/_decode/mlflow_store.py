"""Reads one MLflow run from its folder or from an SQLite database, with the same result.

MLflow's client isn't used: opening a store, it creates folders and tables, and refuses another version's.
"""

import ast
import errno
import math
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from meters.logs._decode.tracked_run import Outcome, TrackedRun
from meters.logs._files.byte_reader import OnRead
from meters.logs._files.sqlite import query
from meters.logs._files.trackers import mlflow_meta
from meters.schemas._patterns import PATH_CLASH_MARK

_STATUS_NAMES = {"3": "FINISHED", "4": "FAILED", "5": "KILLED"}  # A folder holds the number.
_TIMES = ("start_time", "end_time")
_LITERAL = re.compile(r"-?[0-9][-+.e0-9]*|True|False|None|[\[{(][^\\]*")
_RUN_BY_ID_OR_NAME = """
    SELECT run_uuid, name, status, start_time, end_time FROM runs
    WHERE run_uuid = ? OR (name = ? AND lifecycle_stage = 'active')
"""
_NEW_METRICS = """
    SELECT rowid, timestamp, step, key, value, is_nan FROM metrics
    WHERE run_uuid = ? AND rowid > ? ORDER BY rowid
"""


class Metric(NamedTuple):
    milliseconds: int
    step: int
    key: str
    value: float


class MlflowFolder:
    """`mlruns/<experiment>/<run>`, with a file for each parameter and each metric."""

    def __init__(self, folder: str, on_read: OnRead | None) -> None:
        self._folder, self._on_read = folder, on_read
        self._offsets: dict[str, int] = {}  # By metric.
        self._params: dict[str, str] = {}
        self.damage: list[str] = []

    def run(self) -> TrackedRun:
        meta = mlflow_meta(self._folder)
        if meta is None:
            raise FileNotFoundError(errno.ENOENT, "This MLflow run has no meta.yaml", self._folder)
        for key, path in self._files("params"):
            self._params[key] = self._params.get(key) or _text(path)  # A parameter never changes.
        name_tag = os.path.join(self._folder, "tags", "mlflow.runName")
        name = _text(name_tag) if os.path.isfile(name_tag) else meta.get("run_id") or meta["run_uuid"]
        start, end = (int(meta[key]) if meta.get(key, "").isdecimal() else None for key in _TIMES)
        return _tracked_run(
            name, _STATUS_NAMES.get(meta.get("status", ""), ""), start, end, self._params.items()
        )

    def new_metrics(self, *, final: bool) -> Iterator[Metric]:
        for key, path in self._files("metrics"):
            offset = self._offsets.get(key, 0)
            if os.path.getsize(path) == offset:
                continue
            with open(path, "rb") as file:
                file.seek(offset)
                *lines, rest = (data := file.read()).split(b"\n")
            self._offsets[key] = offset + len(data) - len(rest)
            if self._on_read:
                self._on_read(len(data))
            yield from self._parse(key, lines)
            if final and rest:
                self.damage.append(f"is a value that is cut off (in metrics/{key})")

    def _parse(self, key: str, lines: list[bytes]) -> Iterator[Metric]:
        for line in lines:
            try:
                time, value, *others = line.split()  # The oldest stores have no step.
                yield Metric(int(time), int(others[0]) if others else 0, key, float(value))
            except ValueError:
                self.damage.append(f"is not a time, a value and a step (in metrics/{key})")

    def _files(self, kind: str) -> Iterator[tuple[str, str]]:
        """Each key and its file. A slash in a key makes a subfolder."""
        root = os.path.join(self._folder, kind)
        for folder, _, names in os.walk(root):
            for path in (os.path.join(folder, name) for name in names if name != ".DS_Store"):
                yield _key_of(root, path[len(root) + 1 :].split(os.sep)), path


class MlflowDatabase:
    """The run that has `run` as its id or its name."""

    def __init__(self, path: str, run: str) -> None:
        self._path, self._run = path, run
        self._last_row = 0
        self.damage: list[str] = []

    def run(self) -> TrackedRun:
        rows = query(self._path, _RUN_BY_ID_OR_NAME, [self._run] * 2)
        if not rows:
            raise FileNotFoundError(errno.ENOENT, f"No run has the id or name {self._run!r}", self._path)
        if len(rows) > 1:
            ids = ", ".join(row[0] for row in rows)
            raise OSError(
                errno.EINVAL, f"Several runs are named {self._run!r}; give an id: {ids}", self._path
            )
        [(self._run, name, status, start, end)] = rows
        params = query(self._path, "SELECT key, value FROM params WHERE run_uuid = ?", [self._run])
        return _tracked_run(name or self._run, status, start, end, params)

    def new_metrics(self, *, final: bool) -> Iterator[Metric]:
        rows = query(self._path, _NEW_METRICS, [self._run, self._last_row])
        self._last_row = rows[-1][0] if rows else self._last_row
        for _, time, step, key, value, is_nan in rows:
            # The table holds an infinity as the largest float.
            is_infinite = abs(value) == sys.float_info.max
            yield Metric(time, step, key, math.nan if is_nan else value * math.inf if is_infinite else value)


def _key_of(root: str, parts: list[str]) -> str:
    """Without the mark that our sink gives a file which clashes with a folder, or the other way round."""
    names = []
    for number, part in enumerate(parts, 1):
        bare = part.removesuffix(PATH_CLASH_MARK)
        is_opposite = os.path.isdir if number == len(parts) else os.path.isfile
        is_marked = bare not in (part, "") and is_opposite(os.path.join(root, *parts[: number - 1], bare))
        names.append(bare if is_marked else part)
    return "/".join(names)


def _tracked_run(
    name: str, status: str, start: int | None, end: int | None, params: Iterable[tuple[str, str]]
) -> TrackedRun:
    run = TrackedRun(name, start and start / 1000, {key: _setting(text) for key, text in sorted(params)})
    if status in _STATUS_NAMES.values():
        error = "its MLflow status is FAILED" if status == "FAILED" else None
        run.outcome = Outcome(status == "FINISHED", error, end and end / 1000)
    return run


def _setting(text: str) -> Any:
    """MLflow stores the `str` of a value. Text that is no value's `str`, such as `007`, stays text."""
    if _LITERAL.fullmatch(text):
        with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
            if str(value := ast.literal_eval(text)) == text:
                return value
    return text


def _text(path: str) -> str:
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()
