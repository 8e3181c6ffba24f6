"""The fast way for a chunk that holds only our own JSON lines."""

from operator import itemgetter

import orjson

from meters.logs._decode.item import OnProblem
from meters.logs._table.chunks import from_records
from meters.logs._table.store import Chunk
from meters.schemas._fields import FORMAT_VERSION
from meters.schemas._records import MODEL_OF_TYPE


def read_own_lines(first: int, lines: list[bytes], on_problem: OnProblem) -> Chunk | None:
    """None if any line is something else."""
    try:
        records = list(map(orjson.loads, lines))
        kinds, versions = set(map(itemgetter("_type"), records)), list(map(itemgetter("_v"), records))
    except (ValueError, TypeError, KeyError):
        return None
    is_own = (
        kinds <= MODEL_OF_TYPE.keys()
        and set(map(type, versions)) == {int}
        and set(versions) == {FORMAT_VERSION}
    )
    return from_records(records, first, on_problem) if is_own else None
