"""Finds the logs that `meters watch` follows."""

import os
from collections.abc import Sequence

from meters.logs._analysis.contents import LoadedLog
from meters.logs._files import find
from meters.logs._follow import LogFollower, RunView
from meters.logs._log import number_duplicates
from meters.logs._read.load import search
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions


class LogWatcher:
    """Follows many logs. Folders and globs are searched at each poll, so runs that start later join."""

    def __init__(
        self, paths: Sequence[str], stale: float | None, options: ReadOptions = DEFAULT_OPTIONS
    ) -> None:
        if "-" in paths:
            raise ValueError("standard input can't be followed; name the log's file")
        self._given, self._stale, self._options = paths, stale, options
        self._followers: dict[str, LogFollower] = {}
        self._searched: dict[str, tuple[list[str], list[str]]] = {}  # A folder's files, and its logs.

    def poll(self) -> dict[str, RunView]:
        paths = list(dict.fromkeys(path for given in self._given for path in self._paths(given)))
        self._followers = {
            path: self._followers.get(path) or LogFollower(path, self._options) for path in paths
        }
        names = number_duplicates(find.short_names(paths))
        return {
            name: self._followers[path].poll(self._stale) for name, path in zip(names, paths, strict=True)
        }

    def _paths(self, given: str) -> list[str]:
        try:
            paths = find.expand_globs([given])
        except FileNotFoundError:
            return [given]
        return [log for path in paths for log in (self._logs_in(path) if find.is_folder(path) else [path])]

    def _logs_in(self, folder: str) -> list[str]:
        """The folder's logs. It is searched again only if its files change, or a non-log doubles in size."""
        known, logs = self._searched.get(folder, ([], []))
        files = [
            path if path in logs else f"{path} {_size(path).bit_length()}" for path in find.candidates(folder)
        ]
        if files != known:
            logs = [
                each.contents.files[0].name
                for each in search(folder, self._options)
                if isinstance(each, LoadedLog)
            ]
            self._searched[folder] = files, logs
        return logs or [folder]


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
