"""Reads a run from a tracker's store: a `run_start` with its settings, its metrics, and a `run_end`."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from meters._config import plain_config
from meters.logs import _formats
from meters.logs._decode.events import join_by_step
from meters.logs._decode.item import OnProblem
from meters.logs._decode.mlflow_store import Metric, MlflowDatabase, MlflowFolder
from meters.logs._decode.tracked_run import Outcome, TrackedRun
from meters.logs._decode.wandb_file import WandBDecoder
from meters.logs._files.byte_reader import ByteReader
from meters.logs._formats.wandb import WandBHistory
from meters.logs._read.converter import Converter
from meters.logs._read.source import Source
from meters.logs._table.chunks import from_records
from meters.logs._table.store import Chunk


class TrackerSource(Source):
    """A subclass's `decode` also keeps `run` and `_last_line` up to date."""

    def __init__(self, formats: _formats.Formats, on_problem: OnProblem, files: Sequence[ByteReader]) -> None:
        super().__init__(Converter(formats), files)
        self._on_problem = on_problem
        self.run: TrackedRun | None = None
        self._last_line = 1
        self._has_started = self._is_outdated = False
        self._outcome: Outcome | None = None  # That of the `run_end` given out.

    @property
    def needs_reread(self) -> bool:
        return self._is_outdated or super().needs_reread

    def chunks(self, blocks: Iterable[bytes], *, final: bool) -> Iterator[Chunk]:
        self.decode(blocks, final=final)
        run = self.run
        if run and self._outcome:  # A run that has ended may be resumed.
            self._is_outdated |= self.converter.is_waiting or run.outcome != self._outcome
        if run and not self._has_started:
            self._has_started = True
            yield self._record(1, _type="run_start", timestamp=run.started, config=plain_config(run.config))
        yield from self.converter.chunks()
        if run and run.outcome and not self._outcome:
            self._outcome = run.outcome
            yield self._record(self._last_line, _type="run_end", **run.outcome._asdict())

    def _record(self, line: int, **values: object) -> Chunk:
        return from_records([{key: x for key, x in values.items() if x is not None}], line, self._on_problem)


class WandBSource(TrackerSource):
    def __init__(self, file: ByteReader, on_problem: OnProblem) -> None:
        super().__init__([WandBHistory], on_problem, [file])
        self._decoder = WandBDecoder(on_problem)

    @property
    def format(self) -> str:
        return WandBHistory.name

    def decode(self, blocks: Iterable[bytes], *, final: bool) -> None:
        self.converter.add_items(self._decoder.history(blocks, final=final))
        self.run, self._last_line = self._decoder.run, self._decoder.count

    def explain_no_records(self, name: str) -> str:
        return f"{name} holds no records: it ends before the run's start"


class MlflowSource(TrackerSource):
    """A value's line is its place in the order of time, after the `run_start`."""

    def __init__(self, store: MlflowFolder | MlflowDatabase, on_problem: OnProblem) -> None:
        # Trainers give MLflow the same names as TensorBoard.
        super().__init__(_formats.IN_EVENTS, on_problem, [])
        self._store, self._values_read = store, 0
        self._latest = (0, 0)  # The time and step of the last value.
        self._has_steps, self._counts = False, Counter[str]()

    @property
    def format(self) -> str:
        return _formats.MLFLOW

    def decode(self, blocks: Iterable[bytes], *, final: bool) -> None:
        # The status comes first, so that a run never ends before its last values.
        self.run = self._store.run()
        metrics = self._in_order(self._store.new_metrics(final=final))
        if metrics:
            self._is_outdated |= metrics[0][:2] < self._latest
            self._latest = metrics[-1][:2]
        self.converter.add_items(
            join_by_step(
                (each.milliseconds / 1000, line, each.step, {each.key: each.value})
                for line, each in enumerate(metrics, self._values_read + 2)
            )
        )
        self._values_read += len(metrics)
        self._last_line = self._values_read + 2
        for line, reason in enumerate(self._store.damage, self._last_line):
            self._on_problem(line, reason)

    def _in_order(self, new: Iterable[Metric]) -> list[Metric]:
        # The machine's readings count steps of their own.
        metrics = sorted((each for each in new if not each.key.startswith("system/")), key=_time_order)
        metrics = [each for each, _ in groupby(metrics)]  # A database keeps only one of two equal rows.
        self._has_steps = self._has_steps or any(each.step for each in metrics)
        return metrics if self._has_steps else sorted(map(self._numbered, metrics), key=_time_order)

    def _numbered(self, metric: Metric) -> Metric:
        """Without `step=`, MLflow logs every value at step 0."""
        self._counts[metric.key] += 1
        return metric._replace(step=self._counts[metric.key] - 1)


def _time_order(metric: Metric) -> tuple[object, ...]:
    """Within a millisecond, an iteration's values come before its epoch's, as our sink logs them."""
    key = metric.key
    return metric.milliseconds, metric.step, key.partition("/")[0], "/epoch/" in key, "/iter/" not in key, key
