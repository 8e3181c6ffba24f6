"""What the reader needs of each type of file."""

from collections.abc import Iterable, Iterator, Sequence

from meters.logs._decode.part import Part
from meters.logs._files.byte_reader import ByteReader
from meters.logs._read.converter import Converter
from meters.logs._table.store import Chunk


class Source:
    """A subclass decodes its rows in `decode`, and adds them to `converter`."""

    def __init__(self, converter: Converter, files: Sequence[ByteReader] = ()) -> None:
        self.converter, self._files = converter, files

    def decode(self, blocks: Iterable[bytes], *, final: bool) -> None:
        """Decode what is new: the `blocks` of a file, or for a folder, whatever it reads itself."""
        raise NotImplementedError

    def chunks(self, blocks: Iterable[bytes], *, final: bool) -> Iterator[Chunk]:
        self.decode(blocks, final=final)
        yield from self.converter.chunks()

    def files(self) -> Sequence[ByteReader]:
        return self._files

    @property
    def format(self) -> str | None:
        return self.converter.format.name if self.converter.format else None

    @property
    def parts(self) -> Sequence[Part]:
        return self.converter.parts

    @property
    def modified(self) -> float | None:
        return max((each.modified for each in self.files() if each.modified is not None), default=None)

    @property
    def needs_reread(self) -> bool:
        """Whether later rows have changed the meaning of records already given out."""
        return self.converter.needs_reread

    def was_replaced(self) -> bool:
        return any(each.was_replaced() for each in self.files())

    def explain_no_records(self, name: str) -> str:
        """A message for a file without records. Raises if it is empty, damaged or binary."""
        raise NotImplementedError
