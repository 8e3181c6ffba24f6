"""The fast way for a chunk that holds only our own JSON lines."""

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
        heads = {(record["_type"], record["_v"], type(record["_v"])) for record in records}
    except (ValueError, TypeError, KeyError):
        return None
    is_own = all(kind in MODEL_OF_TYPE and rest == [FORMAT_VERSION, int] for kind, *rest in heads)
    return from_records(records, first, on_problem) if is_own else None
