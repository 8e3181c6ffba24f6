"""All the rules, over one stream of records. `Log.check`, `watch` and `Alerts` each feed one."""

import time
from collections import deque
from typing import NamedTuple

from meters._display import shown
from meters._health.finding import Finding, Place, Sign, loss_key, middle, number
from meters._health.loss import Loss
from meters._health.memory import Memory
from meters._health.overfit import Overfit
from meters._health.progress import Progress, Status
from meters._health.speed import Speed
from meters.schemas._base import Wire

_MOST_SPIKES, _MOST_SETS = 20, 32
_STATUS_KEYS = frozenset(
    {"_type", "step", "epoch", "iter", "epochs_done", "rank", "timestamp", "elapsed", "eta", "dt"}
    | {"nonfinite", "grad_norm", "error"}
)
_OTHER_KEYS = frozenset({"_v", "name", "time_diff", "ram_process", "gpu_mem", "RAM"})


class Health(NamedTuple):
    """A run's `status`, and its `findings` in the order of their beginnings."""

    status: Status
    findings: list[Finding]

    def __str__(self) -> str:
        return "\n".join([self.status, *(f"  {shown(finding.message)}" for finding in self.findings)])


class Monitor:
    loss: Loss | None

    def __init__(self, *, status_only: bool = False) -> None:
        self._status_only = status_only
        self.progress = Progress()
        self._spikes: deque[Sign] = deque(maxlen=_MOST_SPIKES)
        self._rank: object = None
        self._has_iterations = False  # With a loss. Until then, epoch records serve.
        self._restart()

    def reads(self, key: str) -> bool:
        """Whether a rule looks at this key."""
        if key in _STATUS_KEYS or "loss" in key.lower():
            return True
        return not self._status_only and (key in _OTHER_KEYS or key.startswith("dt_"))

    def add(self, wire: Wire) -> list[Finding]:
        """Returns what this record has shown for the first time."""
        rank = wire.get("rank")
        if rank is not None:  # Ranks run ahead of each other, so only the first one is followed.
            self._rank = rank if self._rank is None else self._rank
            if rank != self._rank:
                return []
        kind, place, before = wire["_type"], Place.of(wire), self.progress.place
        if kind in ("train_iter", "train_epoch") and self.progress.train and place.is_before(before):
            self._go_back(place)
        elif kind == "run_start":
            self.speed, self._memory = Speed(), Memory()
        had_crashed = self.progress.error
        self.progress.add(wire, place)
        if kind in ("train_iter", "train_epoch"):
            signs = self._add_train(wire, place, kind == "train_iter")
        elif kind in ("val_epoch", "test_epoch"):
            signs = self._add_val(wire, place)
        elif self.progress.error and not had_crashed:
            signs = [self._crash(self.progress.error)]
        else:
            return []
        if not signs:
            return []
        self._spikes += (sign for sign in signs if sign.kind == "spike")
        return [sign.finding() for sign in signs]

    def loss_in(self, wire: Wire) -> str | None:
        """The key of the train loss that the rules follow, if this record, just added, has it."""
        is_followed = wire is self.progress.train and wire["_type"].endswith("iter") == self._has_iterations
        return self.loss.key if is_followed and self.loss and self.loss.key in wire else None

    def health(self, modified: float | None, stale: float | None = None, crash: str | None = None) -> Health:
        """`modified` is the file's time, for records that have none. `crash` is what a text log ends in."""
        crash = self.progress.error or crash
        loss = self.loss.state() if self.loss else None
        overfits = [each.sign for each in self._overfits.values()]
        signs = [
            *self._spikes,
            loss,
            self.speed.slowdown,
            self.speed.data_bound,
            self._memory.state(),
            *overfits,
        ]
        known = sorted(filter(None, signs), key=lambda sign: [number or 0 for number in sign.place[:3]])
        findings = [sign.finding() for sign in (*known, *([self._crash(crash)] if crash else []))]
        if crash or (loss and loss.kind == "diverged"):
            return Health("crashed" if crash else "diverged", findings)
        return Health(self.progress.status(self.age(modified), stale), findings)

    def age(self, modified: float | None) -> float | None:
        """Seconds since the last record. A file that was modified at minus infinity is known to be over."""
        last = modified if self.progress.time is None or modified == float("-inf") else self.progress.time
        return None if last is None else max(time.time() - last, 0.0)

    def _add_train(self, wire: Wire, place: Place, is_iteration: bool) -> list[Sign]:
        if self._has_iterations and not is_iteration:
            return []
        key = self.loss.key if self.loss and self._has_iterations == is_iteration else loss_key(wire)
        signs = []
        if key in wire and key is not None:
            if self.loss is None or self._has_iterations != is_iteration:
                self._has_iterations, self.loss, self.speed = is_iteration, Loss(key), Speed()
            signs = self._add_loss(self.loss, wire, place)
        if self._status_only:
            return signs
        # Other tools' epoch records hold no mean time.
        dt = number(wire.get("dt", wire.get("time_diff"))) if is_iteration or "_v" in wire else None
        if dt is not None:
            signs += self.speed.add(place, dt, wire)
        return signs + self._memory.add(place, wire, self.progress)

    def _add_loss(self, rule: Loss, wire: Wire, place: Place) -> list[Sign]:
        value = number(wire[rule.key])
        # Transformers leaves NaNs out of its mean, which makes it 0. The gradient norm still shows them.
        if value is not None and (value or wire.get("grad_norm", 0) is not None or "nonfinite" in wire):
            self._train_losses.append(value)
            peak = number(wire.get("loss_max")) if rule.key == "loss" else None
            return rule.add(place, value, value if peak is None else max(peak, value))
        # Other tools write the NaN itself. Our null may also be a window in which no loss was fed.
        counts = wire.get("nonfinite")
        count = number(counts.get(rule.key)) if isinstance(counts, dict) else 1
        return rule.add_nonfinite(place, int(count)) if count and not isinstance(wire[rule.key], str) else []

    def _add_val(self, wire: Wire, place: Place) -> list[Sign]:
        key, name = loss_key(wire), None if wire.get("name") is None else str(wire["name"])
        value = None if key is None else number(wire[key])
        if key is None or value is None or not self._train_losses or self._status_only:
            return []
        which = wire["_type"], name
        if which not in self._overfits and len(self._overfits) < _MOST_SETS:
            self._overfits[which] = Overfit(key, name)
        if which not in self._overfits:
            return []
        train = self.progress.place  # A val meter's own step counts its batches.
        step = place.step if "_v" not in wire and place.step is not None else train.step
        recent = list(self._train_losses) if self._has_iterations else [self._train_losses[-1]]
        return self._overfits[which].add(Place(step, place.epoch or train.epoch), value, middle(recent))

    def _go_back(self, place: Place) -> None:
        """After a restart, what was found from `place` on is of work that was thrown away."""
        loss = self.loss
        self._restart()
        self._spikes = deque((sign for sign in self._spikes if sign.place.is_before(place)), _MOST_SPIKES)
        if loss and (sign := loss.state()) and sign.kind == "diverged" and sign.place.is_before(place):
            self.loss = loss

    def _restart(self) -> None:
        self.loss = None
        self.speed, self._memory = Speed(), Memory()
        self._overfits: dict[tuple[str, str | None], Overfit] = {}
        self._train_losses: deque[float] = deque(maxlen=9)

    def _crash(self, error: str) -> Sign:
        return Sign("crashed", None, self.progress.place, error)
