"""Sending records to one MLflow run."""

import os
import re
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from meters._errors import require
from meters.schemas import Record, RunEnd, RunStart
from meters.schemas._base import flat_config
from meters.schemas._records import Stats
from meters.sinks._mlflow_paths import StoredPaths, is_file_store
from meters.sinks._numbers import named_numbers
from meters.sinks._sender import DeferredWarnings, Sender

# MLflow's limits.
_MAX_METRICS_PER_CALL = 1000
_MAX_PARAMS_PER_CALL = 100
_MAX_NAME_LENGTH = 250
_MAX_PARAM_LENGTH = 6000

# A quota or a proxy can refuse with any error code. So parameters are also dropped after this many failures,
# each of them right after the server has taken metrics.
_MAX_PARAM_TRIES = 3


class RunWriter:
    """Queues records for one run. Without a `run_id`, it starts a run when it first sends.

    Metrics and parameters have a queue and a thread each, so that metrics never wait for parameters.
    """

    def __init__(self, run_id: str | None, uri: str | None) -> None:
        self.run_id, self._uri = run_id, uri
        self.has_ended = self.owns_run = False
        self.final_status: str | None = None  # Set once this writer has ended the run.
        self.warnings = DeferredWarnings()
        self._client: Any = None
        self._metric_paths: StoredPaths | None = None  # In a file store.
        self._param_failures = 0
        self._records = Sender("MLflow", self._send_records, self.warnings)
        self._configs = Sender("MLflow", self._send_configs, self.warnings)

    @property
    def is_from_parent_process(self) -> bool:
        """A fork copies this object, but not its threads."""
        return self._records.pid != os.getpid()

    def start(self) -> None:
        """Start the run, and wait as `flush` does. If that fails, each record tries again."""
        self._records.put(None)
        self._records.flush()

    def put(self, record: Record) -> None:
        if isinstance(record, RunEnd):
            self.has_ended = True
        self._records.put(record)

    def flush(self) -> None:
        if self._records.flush():
            self._configs.flush()
        self.warnings.issue()

    def close(self) -> None:
        self.put(RunEnd.model_validate({"_type": "run_end"}))
        self.flush()

    def _send_records(self, items: list[Stats | None]) -> None:
        mlflow = require("mlflow", "mlflow")
        self._client = self._client or mlflow.MlflowClient(self._uri)
        if self.run_id is None:
            # MLflow keeps an active run for each thread, so this one isn't active in the user's.
            self.run_id, self.owns_run = mlflow.start_run().info.run_id, True
        if self._metric_paths is None and is_file_store(self._client.tracking_uri):
            self._metric_paths = StoredPaths(self._client.get_run(self.run_id).data.metrics)
        records = [item for item in items if item is not None]
        metrics = [
            mlflow.entities.Metric(
                _stored_name(name, self._metric_paths),
                value,
                int(1000 * (record.timestamp or time.time())),
                record.step or 0,
            )
            for record in records
            for name, value in named_numbers(record).items()
        ]
        self._log("metrics", metrics, _MAX_METRICS_PER_CALL)
        for record in records:
            if isinstance(record, RunEnd) and self.owns_run:
                status = "FAILED" if record.error else "KILLED" if record.finished is False else "FINISHED"
                with self._dropped_if_refused("the run's status"):
                    self._client.set_terminated(self.run_id, status)
                self.final_status, self.owns_run = status, False
        for record in records:
            if isinstance(record, RunStart) and record.config:
                self._configs.put(record)
        if metrics:
            self._configs.retry()

    def _send_configs(self, starts: list[RunStart]) -> None:
        entities = require("mlflow", "mlflow").entities
        try:
            for start in starts:
                params = [entities.Param(name, text) for name, text in self._new_params(start)]
                self._log("params", params, _MAX_PARAMS_PER_CALL)
        except Exception as error:
            self._param_failures += 1
            if self._param_failures < _MAX_PARAM_TRIES:
                raise
            self._note_refusal("params", error)
        self._param_failures = 0

    def _log(self, kind: str, items: list[Any], batch_size: int) -> None:
        for start in range(0, len(items), batch_size):
            with self._dropped_if_refused(kind):
                batch = items[start : start + batch_size]
                self._client.log_batch(self.run_id, **{kind: batch}, synchronous=True)

    @contextmanager
    def _dropped_if_refused(self, what: str) -> Iterator[None]:
        """A bad request isn't tried again: it would fail again, and block the queue."""
        try:
            yield
        except require("mlflow", "mlflow").MlflowException as error:
            if error.get_http_status_code() != 400:
                raise
            self._note_refusal(what, error)

    def _note_refusal(self, what: str, error: Exception) -> None:
        self.warnings.note(what, f"MLflow refused {what} ({error}); that is dropped, and training goes on")

    def _new_params(self, start: RunStart) -> Iterator[tuple[str, str]]:
        """MLflow never changes a parameter, so one that a resume has changed gets another name."""
        logged = self._client.get_run(self.run_id).data.params
        paths = StoredPaths(logged) if is_file_store(self._client.tracking_uri) else None
        for key, value in _large_tables_last(list(flat_config(start.config or {}, "."))):
            name, text = _stored_name(key, paths), str(value)[:_MAX_PARAM_LENGTH]
            if logged.get(name, text) != text:
                name = _stored_name(f"{key}/from_step_{start.step or 0}", paths)
            if name not in logged:
                yield name, text


def _large_tables_last(settings: list[tuple[str, Any]]) -> list[tuple[str, Any]]:
    """Where a server limits a run's parameters, `lr` matters more than the entries of `id2label`."""
    sizes = Counter(key.rpartition(".")[0] for key, _ in settings)
    return sorted(settings, key=lambda setting: sizes[setting[0].rpartition(".")[0]])


def _stored_name(name: str, paths: StoredPaths | None) -> str:
    valid = _valid_name(name)
    return valid if paths is None else _valid_name(paths.path_for(valid))  # A mark may make it too long.


@lru_cache(maxsize=2**14)
def _valid_name(name: str) -> str:
    """A name that MLflow accepts. A changed name gets a checksum, so that two names never become one."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    valid = "/".join(part if part.strip(".") and not part.startswith("..") else "_" for part in parts)
    if valid == name and len(name) <= _MAX_NAME_LENGTH:
        return name
    return f"{valid[: _MAX_NAME_LENGTH - 9]}-{zlib.crc32(name.encode()):08x}"
