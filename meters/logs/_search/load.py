"""Loads files, and folders that each hold one run, as one log."""

from collections.abc import Sequence

from meters._display import display_text
from meters._errors import warn
from meters.logs._analysis.contents import Contents, LoadedLog
from meters.logs._files import find
from meters.logs._files.lines import EmptyLog
from meters.logs._read.options import DEFAULT_OPTIONS, ReadOptions
from meters.logs._search.search import ReadFile, Search, describe_problems, read_file
from meters.logs._table.store import Chunk, RecordStore


def load(paths: Sequence[str], options: ReadOptions, *, skips_empty: bool) -> LoadedLog:
    """Read the paths as one log, with a warning for each file that has problems."""
    search, files = Search(options), []
    for path in paths:
        file = search.only_run_in(path) if find.holds_runs(path) else read_file(path, options)
        files.append(file)
        try:
            no_records = None if file.store.size else file.reader.explain_no_records()
        except EmptyLog as error:
            if not skips_empty:
                raise
            no_records = str(error)
        if message := describe_problems(file.reader.problems) or no_records:
            warn(display_text(message))
    store = files[0].store if len(files) == 1 else _joined(files)
    problems = [problem for file in files for problem in file.reader.problems]
    return LoadedLog(Contents(store, [file.info for file in files]), problems)


def single_log_path(folder: str, options: ReadOptions = DEFAULT_OPTIONS) -> str:
    return Search(options).only_path_in(folder)


def _joined(files: Sequence[ReadFile]) -> RecordStore:
    store = RecordStore()
    for number, file in enumerate(files):
        # Each of the file's chunks is added again, with its records counted from 0.
        chunks: dict[int, Chunk] = {}
        starts = sorted({0, *(block.chunk for block in file.store.blocks)})
        for start, end in zip(starts, [*starts[1:], file.store.size], strict=True):
            chunks[start] = Chunk(end - start, [])
        for block in file.store.blocks:
            chunks[block.chunk].blocks.append(block._replace(order=block.order - block.chunk))
        for chunk in chunks.values():
            store.add(number, chunk, file.reader.add_problem)
    return store
