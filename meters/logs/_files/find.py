"""Finds the files under a folder that may be logs, and gives their paths short names."""

import errno
import glob
import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence

from meters.logs._files import trackers
from meters.logs._files.event_files import event_files, is_event_name

TRAINER_STATE = "trainer_state.json"

_COMPRESSED = re.compile(r"\.(?:gz|bz2|xz)$")
_LOG_ENDING = re.compile(r"(?i)\.(?:jsonl|log|out|csv|tsv|wandb)$")
_JOB_OUTPUT = re.compile(r"(?i)\.(?:log|out|err)$|^(?:std(?:out|err)|log)(?:\.txt)?$")
# Never logs, though they may quote one or be large.
_OTHER_ENDING = re.compile(
    r"(?i)\.(?:py|sh|md|rst|ipynb|html|js|mjs|svg|ya?ml|toml|cfg|ini|tex|xml|tar|lock|db-(?:wal|shm|journal))$"
)
_OTHER_NAME = re.compile(r"(?:tokenizer|vocab|merges|wandb-summary|wandb-metadata|\w+_results)\.(?:json|txt)")
_GENERIC_NAME = re.compile(r"(?:stats|metrics|results|summary|scalars|trainer_state|log|stdout)\.")
_ENDINGS = re.compile(r"(?:\.[a-z]{1,5})*$")
_CHECKPOINT = re.compile(r"checkpoint-([0-9]+)")
_HPARAMS = re.compile(r"[0-9]{10}\.[0-9]+")  # Where torch's `add_hparams` writes.


def expand_globs(paths: Iterable[str]) -> list[str]:
    """Replace each glob pattern that the shell didn't expand with the paths that match it."""
    found = []
    for path in paths:
        full = os.path.expanduser(path)
        is_pattern = re.search(r"[*?[]", path) and not os.path.lexists(full)
        matches = sorted(glob.glob(full, recursive=True), key=natural_key) if is_pattern else [path]
        if not matches:
            raise FileNotFoundError(errno.ENOENT, "No file matches this pattern", path)
        found += matches
    return found


def is_folder(path: str) -> bool:
    return path != "-" and os.path.isdir(os.path.expanduser(path))


def holds_runs(path: str) -> bool:
    """Whether the path is searched for runs: it is a folder, or MLflow's database."""
    return is_folder(path) or (path != "-" and trackers.is_mlflow_database(os.path.expanduser(path)))


def is_named_as_a_log(path: str) -> bool:
    """Whether it is reported if it can't be read."""
    name = _COMPRESSED.sub("", os.path.basename(path))
    return (
        bool(_LOG_ENDING.search(name))
        or name == TRAINER_STATE
        or not os.path.isfile(path)
        or holds_runs(path)
    )


def is_job_output(path: str) -> bool:
    return bool(_JOB_OUTPUT.search(_COMPRESSED.sub("", os.path.basename(path))))


def is_named_as_a_table(path: str) -> bool:
    return _COMPRESSED.sub("", path).lower().endswith((".csv", ".tsv"))


def is_compressed_text(path: str) -> bool:
    name = _COMPRESSED.sub("", path)
    return name != path and (name.endswith((".txt", ".json")) or is_named_as_a_log(path))


def candidates(root: str) -> list[str]:
    """The paths under a folder, or in a database, that by their names may be logs.

    A run's event files are given as their folder. So is a folder that can't be listed, so that reading it
    reports the error.
    """
    root = os.path.expanduser(root)
    seen: set[str] = set()
    found: list[str] = []
    # Links are followed last, so that `latest -> run2` doesn't name the run.
    waiting = deque([root])
    while waiting:
        path = waiting.popleft()
        found += _visit(path, os.path.realpath(path), seen, waiting)
    return sorted(found, key=lambda path: list(map(natural_key, _listed_as(path).split(os.sep))))


def _listed_as(path: str) -> str:
    """A database's runs stay in the order of their starts."""
    return path if os.path.lexists(path) else os.path.dirname(path)


def _visit(path: str, real: str, seen: set[str], links: deque[str]) -> Iterator[str]:
    if real in seen:
        return
    seen.add(real)
    try:
        if os.path.isdir(path):
            yield from _visit_folder(path, real, seen, links)
        elif _is_passed_over(path):
            return
        elif not _LOG_ENDING.search(path) and trackers.is_mlflow_database(path):
            yield from trackers.runs_in_database(path)
        else:
            yield path
    except OSError:
        yield path


def _visit_folder(folder: str, real: str, seen: set[str], links: deque[str]) -> Iterator[str]:
    entries = sorted(os.scandir(folder), key=lambda entry: natural_key(entry.name))
    names = {entry.name for entry in entries}
    if "meta.yaml" in names and (meta := trackers.mlflow_meta(folder)):
        yield from [folder] * (meta["lifecycle_stage"] == "active")
        return
    # A subfolder such as `validation` was already counted as part of its parent's run.
    events = {os.path.realpath(path) for path, _ in event_files(folder)} - seen
    seen |= events
    if events and not _HPARAMS.fullmatch(os.path.basename(folder)):
        yield folder
    # Each Transformers checkpoint holds the whole history so far, so only the latest is read.
    checkpoints = [
        each
        for each in entries
        if _CHECKPOINT.fullmatch(each.name) and os.path.exists(os.path.join(each, TRAINER_STATE))
    ]
    outdated = checkpoints if TRAINER_STATE in names else checkpoints[:-1]
    seen.update(map(os.path.realpath, outdated))  # Also where a link such as `best` leads to one.
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__pycache__", "node_modules"):
            continue
        if not entry.is_symlink():
            yield from _visit(entry.path, os.path.join(real, entry.name), seen, links)
        elif not _leads_back(entry.path, real):
            links.append(entry.path)


def _leads_back(link: str, folder: str) -> bool:
    """Whether the link leads to itself, or to a folder above it."""
    try:
        os.stat(link)
    except OSError as error:
        return error.errno == errno.ELOOP
    return folder.startswith(os.path.join(os.path.realpath(link), ""))


def _is_passed_over(path: str) -> bool:
    name = _COMPRESSED.sub("", os.path.basename(path))
    if is_event_name(name) or _OTHER_ENDING.search(name) or _OTHER_NAME.fullmatch(name):
        return True
    if trackers.is_wandb_debug_log(path):
        return True
    # Skip pipes, but keep a log's broken link, to report it.
    return not os.path.isfile(path) and (os.path.exists(path) or not _LOG_ENDING.search(name))


def run_folder(path: str) -> str:
    folder = os.path.abspath(path if is_folder(path) else os.path.dirname(path))
    return os.path.dirname(folder) if _CHECKPOINT.fullmatch(os.path.basename(folder)) else folder


def without_links(paths: Sequence[str]) -> list[str]:
    """The paths, without those that reach another of them through a link, as `latest -> run2` does."""
    reals = {path: os.path.realpath(path) for path in paths}
    best: dict[str, str] = {}
    for path in sorted(reals, key=lambda path: _renamed_parts(path, reals[path])):
        best.setdefault(reals[path], path)
    return [path for path in reals if best[reals[path]] == path]


def _renamed_parts(path: str, real: str) -> int:
    return len(set(os.path.abspath(path).split(os.sep)) - set(real.split(os.sep)))


def run_names(paths: Sequence[str], tracked_names: Sequence[str | None]) -> list[str]:
    """For each log, the name that its tracker gives it, or else what tells its path from the others."""
    others = [path for path, name in zip(paths, tracked_names, strict=True) if not name]
    short = iter(short_names(others) if others else ())
    return [name or next(short) for name in tracked_names]


def natural_key(name: str) -> list[tuple[str, float]]:
    """A key that sorts `run2` before `run10`, and `lr0.03` before `lr0.1`."""
    parts = re.split(r"([0-9]{1,15}(?:\.[0-9]{1,15})?(?:e-[0-9]{1,2})?)", name)
    return list(zip(parts[::2], [*map(float, parts[1::2]), -1.0], strict=True))


def short_names(paths: Sequence[str]) -> list[str]:
    """Each path without the folders, file name and ending that all of them share."""
    split = [os.path.abspath(os.path.expanduser(path)).split(os.sep) for path in paths]
    if len(set(map(tuple, split))) == 1:
        *_, folder, name = "", *split[0]
        return [folder if _GENERIC_NAME.match(name) and folder else name] * len(paths)
    while all(len(parts) > 1 for parts in split) and len({parts[0] for parts in split}) == 1:
        split = [parts[1:] for parts in split]
    while all(len(parts) > 1 for parts in split) and len({parts[-1] for parts in split}) == 1:
        split = [parts[:-1] for parts in split]
    names = ["/".join(parts) for parts in split]
    short = [
        "/".join(parts[:-1] if parts[1:] and _GENERIC_NAME.match(parts[-1]) else parts) for parts in split
    ]
    names = short if len(set(short)) == len(set(names)) else names
    endings = {match[0] if (match := _ENDINGS.search(name)) else "" for name in names}
    return [name.removesuffix(*endings) or name for name in names] if len(endings) == 1 else names
