"""`meters validate`: checks every record of a log with `parse_record`, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import orjson

from meters.logs import _formats
from meters.logs._decode.batch import to_batches
from meters.logs._decode.item import Item
from meters.logs._decode.literals import to_strict_json
from meters.logs._decode.scan import FoundDict, scan
from meters.logs._files.lines import LineReader, Problem
from meters.logs._formats.pyslowfast import PySlowFast, is_meters_record
from meters.logs._formats.rows import RecordBuilder
from meters.logs._table.chunks import from_batches
from meters.logs._table.store import RecordStore
from meters.schemas._base import RecordDict
from meters.schemas._parse import InvalidRecord, parse_record


class Fault(NamedTuple):
    file: str
    line: int
    key: str
    reason: str


@dataclass
class Validation:
    valid: int = 0
    invalid: int = 0
    exportable: int = 0  # Invalid as written, but valid after `meters export`.
    other_lines: int = 0

    def faults(self, source: LineReader) -> Iterator[Fault]:
        # A job's output may hold anything between its records. A .jsonl file may not.
        only_records = source.name.endswith((".jsonl", ".jsonl.gz", ".jsonl.bz2", ".jsonl.xz"))
        for chunk in source.chunks():
            if isinstance(chunk, Problem):
                self.invalid += 1
                yield Fault(source.name, chunk.line, "record", chunk.reason)
                continue
            for number, line in enumerate(chunk[1], chunk[0]):
                for key, reason in self._line_faults(line, only_records):
                    yield Fault(source.name, number, key, reason)

    def _line_faults(self, line: bytes, only_records: bool) -> Iterator[tuple[str, str]]:
        found, reason = scan(line)
        intended = [each for each in found if only_records or _is_meant_as_record(each)]
        for each in intended:
            try:
                parse_record(each.text)
                self.valid += 1
            except InvalidRecord as error:
                self.invalid += 1
                self.exportable += _passes_once_normalised(each)
                yield from error.faults
        if not (intended or reason) and line.strip():
            self.other_lines += not only_records
            reason = "is not a JSON object" if only_records else None
        if reason:
            self.invalid += 1
            yield "record", reason


def _records_in(found: FoundDict) -> list[RecordDict]:
    """The records that this dict would give as a file's only line."""
    item = Item(1, found.data, "", found.tagged, found.alone)
    if is_meters_record(item.data):
        return [to_strict_json(item.data)]
    chosen = _formats.detect_format(_formats.IN_TEXT, [item])
    if chosen is None:
        return []
    batches = to_batches([(0, item)], keeps_nulls=issubclass(chosen, PySlowFast))
    store = RecordStore()
    for chunk in from_batches(RecordBuilder(chosen.first_epoch).records([*chosen().rows(batches)])):
        store.add(0, chunk, lambda line, reason: None)
    return list(store.records(list(store.counts)))


def _is_meant_as_record(found: FoundDict) -> bool:
    data = found.data
    return "_type" in data or found.tagged or isinstance(data.get("loss"), float) or bool(_records_in(found))


def _passes_once_normalised(found: FoundDict) -> bool:
    try:
        return bool([parse_record(orjson.dumps(record)) for record in _records_in(found)])
    except ValueError:
        return False
