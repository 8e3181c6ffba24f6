"""A queue that a thread works off, so that a slow server holds up nobody."""

import atexit
import os
import threading
from collections import deque
from collections.abc import Callable
from itertools import islice
from typing import Any

from meters._errors import WarnOnce

PATIENCE = 30.0  # Seconds that `flush` waits without any progress.
MOST_WAITING = 100_000
_AT_ONCE = 50


class Sender:
    """`send` gets items in order. If it raises, they are tried again with the next item or flush."""

    def __init__(self, name: str, send: Callable[[list[Any]], object], at_exit: Callable[[], object]) -> None:
        self._name, self._send = name, send
        self.pid = os.getpid()
        self._waiting: deque[Any] = deque()
        self._changed = threading.Condition()
        self._is_sending = False
        self._failure: str | None = None
        self._once = WarnOnce()
        atexit.register(lambda: self.pid == os.getpid() and at_exit())
        # It stays, since Python starts no thread while it exits.
        threading.Thread(target=self._work, name=f"meters to {name}", daemon=True).start()

    def put(self, item: Any) -> None:
        with self._changed:
            if len(self._waiting) < MOST_WAITING:
                self._waiting.append(item)
            else:
                self._once.warn(f"{MOST_WAITING:,} records wait for {self._name}, so new ones are dropped")
            self._wake()
        self._report()

    def flush(self) -> None:
        with self._changed:
            self._wake()
            while self._is_sending:
                if not self._changed.wait(PATIENCE):
                    self.note_failure(f"no answer for {PATIENCE:g} s")
                    break
        self._report()

    def note_failure(self, reason: object) -> None:
        """For the caller's thread to warn about."""
        self._failure = self._failure or str(reason)

    def _wake(self) -> None:
        self._is_sending = self._is_sending or bool(self._waiting)
        self._changed.notify_all()

    def _report(self) -> None:
        if self._failure:
            self._once.warn(f"can't log to {self._name} ({self._failure}); training goes on", "failure")

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._is_sending)
                items = list(islice(self._waiting, _AT_ONCE))
            try:
                self._send(items)
            except Exception as error:
                self.note_failure(error)
                items = []
            with self._changed:
                for _ in items:
                    self._waiting.popleft()
                self._is_sending = bool(items and self._waiting)
                self._changed.notify_all()
