"""Queries an SQLite database without changing a byte of it, or creating a file beside it."""

import errno
import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

_WAIT_SECONDS = 10  # For a writer's commit.

Row = tuple[Any, ...]


def query(path: str, statement: str, parameters: Sequence[object] = ()) -> list[Row]:
    """The statement's rows. A database that can't be read raises an `OSError`."""
    real = os.path.realpath(os.path.expanduser(path))  # SQLite's other files lie beside a link's target.
    try:
        try:
            return _rows(real, _read_only_options(real), statement, parameters)
        except sqlite3.OperationalError as error:
            needs_recovery = "readonly" in str(error) or "unable to open" in str(error)
            if not needs_recovery:
                raise
            return _rows_of_a_copy(real, statement, parameters)
    except sqlite3.Error as error:
        raise OSError(errno.EIO, f"SQLite can't read this database: {error}", path) from None


def _read_only_options(path: str) -> str:
    """`mode=ro` isn't enough in WAL mode: it would create the log and its index, and write to the index."""
    if os.path.exists(f"{path}-wal"):
        return "mode=ro&readonly_shm=1"
    return "immutable=1" if _is_in_wal_mode(path) else "mode=ro"  # With no log, nobody has it open.


def _is_in_wal_mode(path: str) -> bool:
    """Without locks, SQLite refuses to open just such a database.

    Its header says so too. But to open and close the file would drop the locks of a writer in this process.
    """
    try:
        _rows(path, "mode=ro&nolock=1", "PRAGMA schema_version", ())
    except sqlite3.Error as error:
        return "unable to open" in str(error)
    return False


def _rows_of_a_copy(path: str, statement: str, parameters: Sequence[object]) -> list[Row]:
    """A killed writer may leave a journal to roll back, or a log with no index. Recovering means writing."""
    with TemporaryDirectory(prefix="meters-") as folder:
        copy = shutil.copyfile(path, os.path.join(folder, "copy"))
        for ending in ("-journal", "-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(path + ending, copy + ending)
        return _rows(copy, "mode=rw", statement, parameters)


def _rows(path: str, options: str, statement: str, parameters: Sequence[object]) -> list[Row]:
    with closing(sqlite3.connect(f"{Path(path).as_uri()}?{options}", _WAIT_SECONDS, uri=True)) as connection:
        return connection.execute(statement, parameters).fetchall()
