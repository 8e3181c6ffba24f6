"""One run may leave several logs, such as a CSV, event files and its output. Only one of them is kept."""

import os
import re
from collections.abc import Sequence
from functools import cached_property

from meters.logs._files import find, trackers
from meters.logs._read.loss_curves import LossCurves
from meters.logs._read.reader import LogReader
from meters.logs._table.store import RecordStore

_OURS = "meters"
# Among several logs of one run, earlier formats here hold more information.
_PREFERRED_FORMATS = ("Lightning", "Ultralytics", "YOLOv5", "timm", "MMEngine", "Transformers", "Keras")
# Names that say what a file is, and not which run's.
_OUTPUT_NAME = re.compile(
    r"(?i)(?:std(?:out|err)|out(?:put)?|err|nohup|slurm|job|console|log|train(?:ing)?|main|run)"
    r"(?:[-_.](?:log|rank)?[0-9]*)*(?:\.(?:log|out|err|txt))?"
)
_TABLE_ENDINGS = (".csv", ".tsv", ".jsonl", ".json")
_SECONDS_TO_FLUSH = 60
_MAX_SECONDS_APART = 3600  # Between the last writes to a log and to its by-product.


class FoundLog:
    """A log in a folder, as far as it has been read. One that is followed has no `store`."""

    def __init__(self, reader: LogReader, store: RecordStore | None = None) -> None:
        self.reader, self.path, self._store = reader, reader.name, store
        self.is_events = reader.run_name is None and find.is_folder(self.path)
        self.is_trainer_state = os.path.basename(self.path) == find.TRAINER_STATE
        self.is_trainers_file = reader.run_name is None and not reader.is_plain_text
        self.is_table = self.path.endswith(_TABLE_ENDINGS) and not self.is_trainer_state
        self.kind = (reader.format, os.path.splitext(self.path)[1], self.is_events)

    @cached_property
    def curves(self) -> LossCurves:
        if self._store is None:
            return self.reader.followed_curves
        curves = LossCurves()
        curves.add(self._store)
        return curves

    @cached_property
    def folder(self) -> str:
        """Where the run wrote its files."""
        return trackers.project_folder(self.path) or find.run_folder(self.path)

    @cached_property
    def wandb_folder(self) -> str | None:
        return trackers.wandb_run_folder(self.path)

    def is_near(self, other: "FoundLog") -> bool:
        """Whether one's folder is or contains the other's."""
        outer, inner = sorted((os.path.join(self.folder, ""), os.path.join(other.folder, "")))
        return inner.startswith(outer)


def find_duplicates(logs: Sequence[FoundLog]) -> dict[FoundLog, FoundLog]:
    """The logs to leave out, each with the better log of the same run."""
    formats = {each.reader.format for each in logs}
    if len(formats) == 1 and not any(
        each.is_events or each.wandb_folder or find.is_job_output(each.path) for each in logs
    ):
        return {}
    kept: dict[object, list[FoundLog]] = {}  # By kind. Two of one kind are always two runs.
    duplicates = {}
    for log in sorted(logs, key=lambda each: (_is_outdated(each, logs), source_priority(each))):
        near = [x for kind, alike in kept.items() if kind != log.kind for x in alike if log.is_near(x)]
        if original := _original_of(log, near, logs):
            duplicates[log] = original
        else:
            kept.setdefault(log.kind, []).append(log)
    return duplicates


def _is_outdated(log: FoundLog, logs: Sequence[FoundLog]) -> bool:
    """A trainer's state ends at its checkpoint, and another log may tell what came after."""
    others = (each for each in logs if each.kind != log.kind and log.is_near(each))
    return log.is_trainer_state and any(log.curves.ends_before(each.curves) for each in others)


def source_priority(log: FoundLog) -> tuple[object, ...]:
    """A sort key, best first. Our own log and a tracker's have the settings and the outcome."""
    reader, formats = log.reader, _PREFERRED_FORMATS
    return (
        not reader.has_measurements,
        reader.format != _OURS,
        reader.run_name is None,
        reader.is_plain_text,
        log.is_events,
        formats.index(reader.format) if reader.format in formats else len(formats),
        -reader.record_count,
    )


def crash_in_duplicate(duplicate: FoundLog, original: FoundLog) -> str | None:
    """The crash that the duplicate ends in, unless the run has gone on since or tells of its own end."""
    crash = duplicate.reader.final_crash
    if crash is None or original.reader.has_ended or original.reader.final_crash:
        return None
    if duplicate.curves.ends_before(original.curves):
        return None
    is_recent = (duplicate.reader.modified or 0) + _SECONDS_TO_FLUSH >= (original.reader.modified or 0)
    return crash if is_recent else None


def _original_of(log: FoundLog, near: Sequence[FoundLog], logs: Sequence[FoundLog]) -> FoundLog | None:
    """The surest evidence is tried first, since a sweep's runs may be much alike."""
    if log.wandb_folder and (same := [each for each in near if each.wandb_folder == log.wandb_folder]):
        return same[0]
    near = [each for each in near if not (each.wandb_folder and log.wandb_folder)]
    namesakes = [each for each in near if _stem(each.path) == _stem(log.path)]
    matches = _best_matches(log, namesakes or near)
    if len(matches) > 1 and log.reader.final_crash:
        return None  # It stays a run of its own, so that no other is blamed for its crash.
    return matches[0] if matches else _source_of_by_product(log, namesakes or near, logs)


def _best_matches(log: FoundLog, near: Sequence[FoundLog]) -> list[FoundLog]:
    curves = log.curves
    repeated = [each for each in near if curves.repeats(each.curves) and not _is_a_longer_run(log, each)]
    alike = [each for each in near if curves.ends_like(each.curves)]
    # A store is near every log of its project, and plain text lies anywhere, so three digits are too few.
    written_together = [each for each in near if each.is_trainers_file and log.is_trainers_file]
    return (
        [each for each in alike if each in repeated]
        or alike
        or repeated
        or [each for each in written_together if curves.ends_near(each.curves)]
    )


def _is_a_longer_run(first: FoundLog, second: FoundLog) -> bool:
    """A run's tables end together. With one seed, a longer run repeats a shorter one."""
    are_tables = first.is_table and second.is_table
    return are_tables and (first.curves.ends_before(second.curves) or second.curves.ends_before(first.curves))


def _source_of_by_product(
    log: FoundLog, near: Sequence[FoundLog], logs: Sequence[FoundLog]
) -> FoundLog | None:
    """A by-product may average the losses in its own way. It counts only where no other pairing could."""
    beside = [each for each in near if each.folder == log.folder]
    if log.is_trainer_state and (ours := [each for each in beside if each.reader.format == _OURS]):
        return ours[0]
    sources = [each for each in beside or near if _may_be_by_product(log, each)]
    if len(sources) != 1 or not log.curves.resembles(sources[0].curves):
        return None
    [source] = sources
    if abs((log.reader.modified or 0) - (source.reader.modified or 0)) > _MAX_SECONDS_APART:
        return None
    rivals = [x for x in logs if x.kind == log.kind and x.is_near(source) and _may_be_by_product(x, source)]
    return source if rivals == [log] else None


def _may_be_by_product(log: FoundLog, source: FoundLog) -> bool:
    if log.is_trainer_state or log.is_events or log.reader.run_name:  # Of a trainer with our callback.
        return source.reader.format == _OURS
    return bool(_OUTPUT_NAME.fullmatch(os.path.basename(log.path))) or _stem(log.path) == _stem(source.path)


def _stem(path: str) -> str:
    return os.path.splitext(os.path.abspath(path))[0]
