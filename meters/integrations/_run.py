"""What both callbacks need: the meters of one trainer, driven by its hooks."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral, Real
from typing import Any, Literal

from meters._config import plain_config
from meters._meter.checkpoint.loading import joined_states
from meters._meter.loop.track import BatchCounter
from meters._meter.meter import Meter, TrainMeter, ValMeter, callback_api
from meters._meter.records.origins import STEPS
from meters._meter.settings import checked_sinks, sink_keys
from meters._runtime import ranks
from meters.integrations._guard import Guard
from meters.schemas._patterns import patterns_of

Mode = Literal["val", "test"]

DATA_TIME = ("dt_data", "dt_net")


class Options:
    """A callback's keywords, which are checked when it is made. Pickled callbacks name this class."""

    # Defaults for the pickles of earlier releases.
    watchdog: bool | float = True
    grad_norms = False

    def __init__(
        self,
        sinks: Any,
        best: str | None,
        config: Any,
        sync_iters: bool,
        watchdog: bool | float,
        grad_norms: bool,
        **shared: Any,
    ) -> None:
        if not isinstance(grad_norms, bool):
            raise TypeError(f"grad_norms must be True or False, not {grad_norms!r}")
        self.best, self.config, self.sync_iters = best, config, sync_iters
        self.watchdog, self.grad_norms = watchdog, grad_norms
        self.shared: dict[str, Any] = shared | {"sinks": checked_sinks(sinks)}
        if isinstance(shared.get("means"), Iterator):
            self.shared["means"] = list(shared["means"])
        # The ranks are known only later, and only the one that writes may open a file.
        trial: dict[str, Any] = self.shared | {"sinks": (), "write_rank": None}
        TrainMeter(config=config, watchdog=watchdog, **trial)
        ValMeter(best=best, **trial)

    @property
    def sinks_key(self) -> frozenset[object]:
        """Equal for callbacks that would write each record twice."""
        return sink_keys(self.shared["sinks"])


class TrainerMeters:
    """A train meter, and a val meter for each set. An evaluation alone has no `config`, so no `run_start`.

    The methods that enter a collective do so whatever has failed on this rank.
    """

    def __init__(
        self,
        options: Options,
        guard: Guard,
        config: Any,
        *,
        max_epoch: int | None,
        max_steps: int | None,
        is_alone: bool = False,
    ) -> None:
        """`is_alone` is for a trainer on one device, which may run on one rank of a larger job."""
        self._options, self._guard = options, guard
        group = options.shared["process_group"]
        self.is_alone = is_alone
        self._shared = options.shared | {
            "process_group": _world() if group is None and not is_alone else group
        }
        self.communicates = self._shared["process_group"] is not None
        self.train = TrainMeter(
            max_epoch=max_epoch,
            max_steps=max_steps,
            config=None if config is None else self._config(config),
            sync_iters=options.sync_iters,
            watchdog=options.watchdog,
            **self._shared,
        )
        self.batches: BatchCounter | None = None  # Of the train epoch that is under way.
        self._is_in_epoch = False
        self._vals: dict[str, ValMeter] = {}
        self._val_states: dict[str, Any] = {}  # Loaded, for sets that haven't had their first pass since.

    def begin_epoch(self, epoch: int, total: int | None, start: int, accum_steps: int) -> None:
        """Afterwards `batches` is None only if this has failed."""
        if epoch != callback_api(self.train).epoch:
            self.end_epoch()  # A checkpoint may hold an epoch whose last step is done.
        self._is_in_epoch = True
        api = callback_api(self.train)
        with self._guard("the epoch has no iteration records", lambda: api.omit([STEPS])):
            self.batches = api.begin_batches(None, epoch, total, start, accum_steps)
            self.batches.asked()

    def end_epoch(self, extra: Mapping[str, Any] | None = None) -> None:
        """Unless it has its record already, as after a resume at its end."""
        was_in_epoch, self._is_in_epoch, self.batches = self._is_in_epoch, False, None
        if was_in_epoch:
            self._log_epoch(self.train, extra)

    def has_val(self, mode: Mode, name: str | None) -> bool:
        return _key_of(mode, name) in self._vals.keys() | self._val_states.keys()

    def begin_pass(self, mode: Mode, name: str | None, best: str | None = None) -> ValMeter:
        """The set's meter. `best` is what the trainer follows, and serves if the user has chosen none."""
        key = _key_of(mode, name)
        if key not in self._vals:
            self._vals[key] = self._new_val(mode, name, self._options.best or best)
            if key in self._val_states:
                with self._guard("the val set's bests start anew"):
                    self._vals[key].load_state_dict(self._val_states.pop(key))
        meter = self._vals[key]
        meter.reset()  # A trainer starts a pass that was cut short anew.
        callback_api(meter).omit(DATA_TIME)
        return meter

    def end_pass(self, meter: ValMeter, extra: Mapping[str, Any] | None = None) -> Any:
        """The pass's record, or None after a fault."""
        return self._log_epoch(meter, extra)

    def start_at(self, step: int) -> None:
        callback_api(self.train).set_first_step(step)
        self.count_steps(step)

    def count_steps(self, step: int) -> None:
        callback_api(self.train).set_trainer_step(step)

    def dump(self, *, gather: bool) -> list[dict[str, Any]]:
        """A trainer saves on one rank, so with `gather`, which all must call, that gets every rank's sums."""
        own: dict[str, Any] = {}
        with self._guard("the checkpoint lacks the meters' state"):
            api, vals = callback_api(self.train), {key: each.state_dict() for key, each in self._vals.items()}
            own = {
                "train": self.train.state_dict(),
                "vals": self._val_states | vals,
                "is_in_epoch": self._is_in_epoch,
                "omitted": sorted(api.omitted),
                "logged": api.dump_logged(),
            }
        world = None if self.is_alone else _world()
        states = ranks.gather(own, world) if gather and world is not None else [own]
        return states if all(states) else []

    def load(self, states: list[dict[str, Any]]) -> bool:
        """Returns whether this rank has loaded its state."""
        if not states:
            return False
        with self._guard("the meters start anew, without the checkpoint's sums and bests"):
            rank, size = ranks.rank_and_size()
            own, api = states[rank if rank < len(states) else 0], callback_api(self.train)
            # Before anything can fail: ranks that disagreed on this would disagree on a collective.
            self._is_in_epoch = own.get("is_in_epoch", False)
            self._val_states = dict(own["vals"])
            if len(states) > size and self._options.shared["process_group"] is None:
                # The remaining ranks take over the others' sums.
                omitted = [key for state in states for key in state.get("omitted", ())]
                own = own | {"train": joined_states([state["train"] for state in states]), "omitted": omitted}
            self.train.load_state_dict(own["train"])
            self._is_in_epoch = own.get("is_in_epoch", api.is_in_epoch)
            api.omit(own.get("omitted", ()))  # The states of earlier releases have only "train" and "vals".
            for values in own.get("logged", ()):
                api.add_logged(values)
            return True
        return False

    def begin_run(self) -> None:
        with self._guard("run_start is late"):
            callback_api(self.train).begin_run()

    def close(self, error: BaseException | None = None, *, was_preempted: bool = False) -> None:
        """A trainer that ends by itself has finished, also where it chose to stop early."""
        self.batches, api = None, callback_api(self.train)
        with self._guard("the log has no run_end"):
            api.close(error, (error is None and not was_preempted) or api.is_at_total)

    def _config(self, of_trainer: Any) -> Any:
        if self._options.config is not None:
            return self._options.config
        with self._guard("run_start has no settings"):
            return plain_config(of_trainer)
        return {}

    def _new_val(self, mode: Mode, name: str | None, best: str | None) -> ValMeter:
        with self._guard("is_best doesn't follow the trainer's choice"):
            return ValMeter(train=self.train, mode=mode, name=name, best=best, **self._shared)
        return ValMeter(train=self.train, mode=mode, name=name, **self._shared)

    def _log_epoch(self, meter: TrainMeter | ValMeter, extra: Mapping[str, Any] | None) -> Any:
        values = {}
        with self._guard("an epoch's record lacks the trainer's own values"):
            values = accepted(meter, extra or {})
        with self._guard("an epoch has no record", meter.reset):
            return meter.log_epoch_stats(extra=values)
        return None


def add_logged(meter: Meter[Any, Any], values: Mapping[Any, Any]) -> None:
    """Have the meter's next record show the numbers among a trainer's own values, unchanged."""
    api, numbers = callback_api(meter), {}
    for key, value in values.items():
        number = value.item() if getattr(value, "ndim", None) == 0 else value
        if not isinstance(key, str) or not key or not isinstance(number, Real):
            continue
        number = int(number) if isinstance(number, Integral) and abs(int(number)) < 2**63 else float(number)
        is_free = key in ("loss", "grad_norm") or api.accepts_key(key, "")
        if is_free and not any(pattern.fault(number) for pattern in patterns_of(key)):
            numbers[key] = number
    api.add_logged(numbers)


def accepted(meter: Meter[Any, Any], values: Mapping[str, Any], argument: str = "") -> dict[str, Any]:
    """A trainer's own values, without those under a key that the meter writes itself, such as `loss`."""
    return {key: value for key, value in values.items() if callback_api(meter).accepts_key(key, argument)}


def batch_size(batch: Any) -> int | None:
    """The length of the batch's first array."""
    if shape := getattr(batch, "shape", None):
        return int(shape[0])
    if not isinstance(batch, list | tuple | Mapping):
        return None
    if _has_a_dict_for_each_image(batch):
        return len(batch[0])
    members: Iterable[Any] = batch.values() if isinstance(batch, Mapping) else batch
    return next((size for size in map(batch_size, members) if size is not None), None)


def _has_a_dict_for_each_image(batch: Any) -> bool:
    """A detection batch, `(images, targets)`, whose images differ in size and so aren't stacked."""
    if isinstance(batch, Mapping) or len(batch) != 2 or not all(isinstance(x, list | tuple) for x in batch):
        return False
    images, targets = batch
    return len(images) == len(targets) and all(isinstance(each, Mapping) for each in targets)


def rates_of(optimizers: list[Any]) -> Any:
    """For `lr=`. Some optimizers, such as Adafactor, may have no rate."""
    known = [each for each in optimizers if each.param_groups and each.param_groups[0].get("lr") is not None]
    return known[0] if len(known) == 1 else known or None


def _key_of(mode: Mode, name: str | None) -> str:
    return f"{mode}/{name or ''}"


def _world() -> Any:
    return sys.modules["torch.distributed"].group.WORLD if ranks.is_initialized() else None
