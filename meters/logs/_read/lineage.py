"""Keeps track of what becomes of each column of a file, for `explain`."""

from collections.abc import Iterable

from meters.logs._decode.batch import TEXT, Batch
from meters.logs._decode.dtypes import python_values
from meters.logs._decode.part import Part
from meters.logs._formats.rows import RecordBatch

_MAX_COLUMNS = 10_000
_MAX_EXAMPLE = 200


class Lineage:
    def __init__(self) -> None:
        self._parts: dict[str, Part] = {}

    def add_columns(self, batches: Iterable[Batch]) -> None:
        """The columns as the file has them."""
        for batch in batches:
            for key in batch:
                if key != TEXT and (part := self._part(key, batch, key)):
                    self._parts[key] = part._replace(rows=part.rows + len(batch))

    def add_records(self, records: Iterable[RecordBatch]) -> None:
        """A source that is no column of the file was inside one, as a name in long form is."""
        columns = {name for name, part in self._parts.items() if part.rows}
        for kind, batch in records if columns else ():
            for key in batch:
                source = batch.sources.get(key, key)
                if source and (part := self._part(source, batch, key)):
                    keys = part.became.setdefault(kind, [])
                    keys += [key] * (key not in keys)
                    self._parts[source] = part._replace(rows=part.rows + len(batch) * (source not in columns))

    def parts(self) -> list[Part]:
        return [
            part if part.became else part._replace(reason="no record has it") for part in self._parts.values()
        ]

    def _part(self, name: str, batch: Batch, key: str) -> Part | None:
        if name not in self._parts and len(self._parts) < _MAX_COLUMNS:
            self._parts[name] = Part(name, 0, str(python_values(batch[key][:1])[0])[:_MAX_EXAMPLE], {})
        return self._parts.get(name)
