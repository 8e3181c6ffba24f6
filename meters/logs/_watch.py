"""Finds the logs that `meters watch` follows."""

import os
from collections.abc import Sequence

from meters._health.finding import ActiveFinding
from meters.logs._files import find
from meters.logs._follow import LogFollower, RunView
from meters.logs._log import number_duplicates
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._search.duplicates import FoundLog, crash_in_duplicate, find_duplicates
from meters.logs._search.screen import may_be_a_log


class LogWatcher:
    """Follows many logs. Folders and globs are searched at each poll, so runs that start later join.

    In a folder, every file that may be a log is followed, and those that have records are shown.
    """

    def __init__(
        self, paths: Sequence[str], stale: float | None, options: ReadOptions = DEFAULT_OPTIONS
    ) -> None:
        if "-" in paths:
            raise ValueError("standard input can't be followed; name the log's file")
        self._given, self._stale, self._options = paths, stale, options
        self._followers: dict[str, LogFollower] = {}
        self._verdicts: dict[str, tuple[int, bool]] = {}  # The bits of a file's size, and if it may be a log.
        self._last_pairs: dict[str, dict[str, str]] = {}  # In each folder, the logs that repeated another.

    def poll(self) -> dict[str, RunView]:
        paths = find.without_links([path for given in self._given for path in _expanded(given)])
        searched = {
            path: list(filter(self._may_be_a_log, find.candidates(path)))
            for path in paths
            if find.holds_runs(path)
        }
        followed = [each for path in paths for each in searched.get(path, [path])]
        self._followers = {
            path: self._followers.get(path) or LogFollower(path, self._options) for path in followed
        }
        views = {path: follower.poll(self._stale) for path, follower in self._followers.items()}
        shown: dict[str, tuple[str, RunView]] = {}  # By real path.
        for path in paths:
            runs = self._runs_in(path, searched[path], views) if path in searched else {path: views[path]}
            for log, view in runs.items():
                shown.setdefault(os.path.realpath(log), (log, view))
        logs = [log for log, _ in shown.values()]
        tracked = [self._followers[log].reader.run_name if log in self._followers else None for log in logs]
        names = number_duplicates(find.run_names(logs, tracked))
        return {name: view for name, (_, view) in zip(names, shown.values(), strict=True)}

    def _may_be_a_log(self, path: str) -> bool:
        """Until a file has given records, it is judged again whenever its size has doubled."""
        if path in self._followers and self._followers[path].reader.record_count:
            return True
        scale = _size(path).bit_length()
        if path not in self._verdicts or self._verdicts[path][0] != scale:
            self._verdicts[path] = scale, may_be_a_log(path, self._options.patterns)
        return self._verdicts[path][1]

    def _runs_in(self, folder: str, paths: Sequence[str], views: dict[str, RunView]) -> dict[str, RunView]:
        logs = {
            path: FoundLog(reader) for path in paths if (reader := self._followers[path].reader).record_count
        }
        if not logs:  # The note of the only file may name a missing extra.
            only = views[paths[0]] if len(paths) == 1 else RunView("waiting", note="it holds no records yet")
            return {folder: only}
        pairs = {each.path: original.path for each, original in find_duplicates(list(logs.values())).items()}
        # A pair lasts one poll more, since only one of its logs may have grown in between.
        last_pairs, self._last_pairs[folder] = self._last_pairs.get(folder, {}), pairs
        paired = {*pairs, *pairs.values()}
        kept = {path: x for path, x in last_pairs.items() if path not in paired and x not in pairs}
        original_of = kept | pairs
        runs = {path: views[path] for path in logs if original_of.get(path) not in logs}
        for path, log in logs.items():
            original = original_of.get(path)
            if original in runs and (crash := crash_in_duplicate(log, logs[original])):
                runs[original] = _crashed(runs[original], crash)
        return runs


def _crashed(view: RunView, crash: str) -> RunView:
    finding = ActiveFinding("crashed", None, view.position, crash).to_finding()
    return view._replace(status="crashed", findings=[*view.findings, finding], eta=None)


def _expanded(pattern: str) -> list[str]:
    try:
        return find.expand_globs([pattern])
    except FileNotFoundError:
        return [pattern]


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
