"""Records in MLflow."""

import os
import re
import time
import zlib
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from meters._errors import label_text, require
from meters.schemas import Record, RunEnd, RunStart
from meters.schemas._base import flat_config
from meters.sinks._numbers import named_numbers
from meters.sinks._sender import Sender

# MLflow's limits.
_MOST_METRICS, _MOST_PARAMS, _LONGEST_NAME, _LONGEST_PARAM = 1000, 100, 250, 6000


class MLflow:
    """Logs every number of a record, as `train/loss` or `val/top1_err`, at its `step`, from a thread.

    `run_id` is by default that of the active run. Where there is none, the sink starts a run, and ends it.
    """

    def __init__(self, run_id: str | None = None) -> None:
        require("mlflow", "mlflow")
        self._given = self._run_id = None if run_id is None else label_text("run_id", run_id)
        self._uri: str | None = None
        self._runs: dict[str | None, _Run] = {}  # Under None, the one that the sink started.

    def __call__(self, record: Record) -> None:
        mlflow = require("mlflow", "mlflow")
        self._uri = self._uri or mlflow.get_tracking_uri()
        if self._given is None and (active := mlflow.active_run()) is not None:
            self._run_id = active.info.run_id
        run = self._runs[self._run_id] = self._run_for(record)
        run.has_ended = run.has_ended or isinstance(record, RunEnd)
        run.sender.put(record)

    def _run_for(self, record: Record) -> "_Run":
        run = self._runs.get(self._run_id)
        if run is None or (self._run_id is None and run.has_ended and isinstance(record, RunStart)):
            return _Run(self._run_id, self._uri)
        # A forked process has the run, but not the thread that sends to it.
        return run if run.sender.pid == os.getpid() else _Run(run.run_id, self._uri)

    def flush(self) -> None:
        """Wait until what is queued is sent, or the server fails. A meter's `close` calls this."""
        for run in self._runs.values():
            if run.sender.pid == os.getpid():
                run.sender.flush()

    def close(self) -> None:
        """Flush, and end the run if the sink started it. This happens at exit too."""
        for run in self._runs.values():
            if run.sender.pid == os.getpid():
                run.close()

    def __getstate__(self) -> dict[str, Any]:
        run = self._runs.get(self._run_id)
        return vars(self) | {"_runs": {}, "_run_id": self._run_id if run is None else run.run_id}


class _Run:
    """One run in MLflow, and its queue. Without an id, the first sending starts it."""

    def __init__(self, run_id: str | None, uri: str | None) -> None:
        self.run_id, self._uri = run_id, uri
        self.has_ended = self._owns_run = False
        self._client: Any = None
        self.sender = Sender("MLflow", self._send, self.close)

    def close(self) -> None:
        self.sender.put(RunEnd.model_validate({"_type": "run_end"}))
        self.sender.flush()

    def _send(self, records: list[Any]) -> None:
        mlflow = require("mlflow", "mlflow")
        self._client = self._client or mlflow.MlflowClient(self._uri)
        if self.run_id is None:
            self.run_id, self._owns_run = mlflow.start_run().info.run_id, True
        metrics = [
            mlflow.entities.Metric(
                _safe(name), value, int(1000 * (record.timestamp or time.time())), record.step or 0
            )
            for record in records
            for name, value in named_numbers(record).items()
        ]
        self._log("metrics", metrics, _MOST_METRICS)
        for record in records:
            if isinstance(record, RunStart):
                self._log(
                    "params",
                    [mlflow.entities.Param(*each) for each in self._new_params(record)],
                    _MOST_PARAMS,
                )
            elif isinstance(record, RunEnd) and self._owns_run:
                self._client.set_terminated(self.run_id, "FAILED" if record.error else "FINISHED")
                self._owns_run = False

    def _log(self, kind: str, items: list[Any], most: int) -> None:
        for start in range(0, len(items), most):
            try:
                self._client.log_batch(self.run_id, **{kind: items[start : start + most]}, synchronous=True)
            except Exception as error:
                if getattr(error, "error_code", None) != "INVALID_PARAMETER_VALUE":
                    raise
                self.sender.note_failure(error)  # It would be refused again, and hold up the rest.

    def _new_params(self, start: RunStart) -> Iterator[tuple[str, str]]:
        """MLflow never changes a parameter, so one that a resume has changed gets another name."""
        known = self._client.get_run(self.run_id).data.params
        for key, value in flat_config(start.config or {}, "."):
            name, text = _safe(key), str(value)[:_LONGEST_PARAM]
            if known.get(name, text) != text:
                name = _safe(f"{key}/from_step_{start.step or 0}")
            if name not in known:
                yield name, text


@lru_cache(maxsize=2**14)
def _safe(name: str) -> str:
    """A name that MLflow takes. One that had to change gets a checksum, to stay apart from others."""
    parts = re.sub(r"[^\w./ -]", "_", name).split("/")
    safe = "/".join(part if part.strip(".") and not part.startswith("..") else "_" for part in parts)
    if safe == name and len(name) <= _LONGEST_NAME:
        return name
    return f"{safe[: _LONGEST_NAME - 9]}-{zlib.crc32(name.encode()):08x}"
