"""Reads a TensorBoard event file, or a folder of them."""

from collections.abc import Iterable, Sequence

from meters.logs import _formats
from meters.logs._decode.events import EventFileDecoder, EventFolderDecoder, join_by_step
from meters.logs._decode.item import OnProblem
from meters.logs._files.byte_reader import ByteReader, OnRead
from meters.logs._read.converter import Converter
from meters.logs._read.source import Source


class _EventSource(Source):
    def explain_no_records(self, name: str) -> str:
        return f"{name} holds no records: its events have no scalars"


class EventFileSource(_EventSource):
    def __init__(self, file: ByteReader, on_problem: OnProblem) -> None:
        super().__init__(Converter(_formats.IN_EVENTS), [file])
        self._decoder = EventFileDecoder(file, on_problem)

    def decode(self, blocks: Iterable[bytes], *, final: bool) -> None:
        self.converter.add_items(join_by_step(self._decoder.scalars(blocks, final=final)))


class EventFolderSource(_EventSource):
    def __init__(self, folder: str, on_problem: OnProblem, on_read: OnRead | None) -> None:
        super().__init__(Converter(_formats.IN_EVENTS))
        self._decoder = EventFolderDecoder(folder, on_problem, on_read)

    def decode(self, blocks: Iterable[bytes], *, final: bool) -> None:
        self.converter.add_items(join_by_step(self._decoder.scalars(final=final)))

    def files(self) -> Sequence[ByteReader]:
        return [file.bytes for file in self._decoder.files.values()]
