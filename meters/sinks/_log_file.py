"""A file that only ever gets whole lines, in order, through crashes and full disks."""

import atexit
import errno
import os
import stat
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import ClassVar
from weakref import WeakValueDictionary

from meters._errors import warn

BACKLOG_BYTES = 16 * 2**20

_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)


class LogFile:
    """One for each path in a process: meters that share a file must share its cut line and backlog too."""

    _by_path: ClassVar["WeakValueDictionary[str, LogFile]"] = WeakValueDictionary()
    _behind: ClassVar[set["LogFile"]] = set()  # Keeps a backlog alive after its sinks have gone.

    def __init__(self, path: str) -> None:
        self._path = path
        self._fd = -1
        self._last_source: object = None
        self._forget_backlog()

    def _forget_backlog(self) -> None:
        self._lock = threading.RLock()
        self._backlog: deque[bytes] = deque()
        self._backlog_bytes = 0
        self._cut = 0  # Bytes of the backlog's first line that are in the file already.
        self._size_at_cut = 0
        self._dropped = 0
        self._warned = False

    @classmethod
    def at(cls, path: str) -> "LogFile":
        file = cls._by_path.setdefault(os.path.realpath(path), cls(path))
        try:
            file._open()
        except OSError as error:
            raise type(error)(error.errno, f"can't open the log's path: {error.strerror}", path) from None
        return file

    def append(self, line: bytes, source: object, fsync: bool) -> None:
        """Write `line`, unless its `source` was the last one written: after Ctrl-C a caller may try again."""
        if source is self._last_source:
            return
        if self._backlog:
            self._last_source = source
            self._hold(line)
            self.catch_up()
            return
        written = 0
        try:
            # Python runs signal handlers at calls, so Ctrl-C can't come between these two lines.
            self._last_source = source
            written = os.write(self._fd, line)
            if written == len(line):
                if fsync:
                    os.fsync(self._fd)
                return
        except OSError as error:
            if written == len(line):
                self._warn_once(f"can't sync {self._path} ({error.strerror}); training goes on")
                return
        self._hold(line)
        if written:
            self._note_cut(written)
        self.catch_up()

    def catch_up(self) -> None:
        """Write as much of the backlog as the disk takes."""
        with self._lock:
            try:
                if self._cut and self._size() != self._size_at_cut:
                    # Another writer came between, or the file was replaced: the rest would be no line.
                    self._cut = 0
                    self._end_torn_line()
                while self._backlog:
                    rest = self._backlog[0][self._cut :]
                    written = os.write(self._fd, rest)
                    if written < len(rest):
                        self._note_cut(self._cut + written)
                    else:
                        self._cut = 0
                        self._backlog_bytes -= len(self._backlog.popleft())
            except OSError as error:
                if error.errno == errno.ESTALE:  # NFS has dropped the handle, and only a new one can work.
                    with suppress(OSError):
                        self._reopen()
                self._warn_once(
                    f"can't write to {self._path} ({error.strerror}); training goes on, "
                    f"and up to {BACKLOG_BYTES / 2**20:g} MiB of records wait until the disk takes them"
                )
                return
            self._behind.discard(self)
            dropped, self._dropped = self._dropped, 0
        if dropped:
            warn(f"{dropped} records were dropped while {self._path} could not be written")

    def follow_path(self) -> None:
        """Open the path again if the file was moved or deleted."""
        with suppress(OSError):
            if os.path.samestat(os.stat(self._path), os.fstat(self._fd)):
                return
        try:
            self._open()
        except OSError as error:
            self._warn_once(f"can't open {self._path} again ({error.strerror}); records go to the old file")

    def _open(self) -> None:
        self._reopen()
        if not self._backlog:
            self._end_torn_line()
            self.catch_up()

    def _reopen(self) -> None:
        os.makedirs(os.path.dirname(self._path), exist_ok=True)
        old, self._fd = self._fd, os.open(self._path, _FLAGS, 0o666)
        if old >= 0:
            with suppress(OSError):
                os.close(old)

    def _end_torn_line(self) -> None:
        status = os.fstat(self._fd)
        if not stat.S_ISREG(status.st_mode) or not status.st_size:
            return
        with suppress(OSError), open(self._path, "rb") as reader:
            reader.seek(status.st_size - 1)
            if reader.read(1) != b"\n":
                # Another process's write shows page by page. Only a line that stays unfinished is torn.
                time.sleep(0.05)
                if self._size() == status.st_size:
                    self._backlog.appendleft(b"\n")
                    self._backlog_bytes += 1

    def _hold(self, line: bytes) -> None:
        with self._lock:
            self._behind.add(self)
            if self._backlog and self._backlog_bytes + len(line) > BACKLOG_BYTES:
                self.catch_up()  # The disk may have room again.
            if self._backlog and self._backlog_bytes + len(line) > BACKLOG_BYTES:
                self._dropped += 1
            else:
                self._backlog.append(line)
                self._backlog_bytes += len(line)

    def _note_cut(self, written: int) -> None:
        self._cut, self._size_at_cut = written, -1  # A size that can't be read matches none later.
        with suppress(OSError):
            self._size_at_cut = self._size()

    def _size(self) -> int:
        return os.fstat(self._fd).st_size

    def _warn_once(self, message: str) -> None:
        if not self._warned:
            self._warned = True
            warn(message)

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self._fd >= 0:
            close(self._fd)  # Bound early: at exit, `os` may be gone first.


@atexit.register
def _last_try() -> None:
    for file in list(LogFile._behind):
        file.catch_up()
        if lost := len(file._backlog) + file._dropped:
            warn(f"{lost} records were dropped, as {file._path} could not be written before the exit")


def _after_fork() -> None:
    """The backlog is the parent's to write."""
    for file in list(LogFile._by_path.values()):
        file._forget_backlog()
    LogFile._behind.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
