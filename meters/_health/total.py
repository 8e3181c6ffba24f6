"""How far a run is from its total, by what its log tells: `max_steps`, the epochs, or only the ETA."""

from collections import deque
from contextlib import suppress

from meters._health.finding import Position, finite_number
from meters.schemas._base import RecordDict
from meters.schemas._fields import read_eta_seconds


class DistanceToTotal:
    def __init__(self) -> None:
        self.max_steps: float | None = None
        self._knows_max_steps = False  # Earlier releases don't log it, so there only the ETA shows it.
        self._position = Position()
        self._train: RecordDict = {}  # The last train record.
        self._log_points: deque[tuple[Position, RecordDict]] = deque(maxlen=2)  # The last iteration records.
        self._earlier_length = 0  # The last iteration that was logged in the epoch before.

    def add_start(self, record: RecordDict) -> None:
        if starts_training(record):
            self.max_steps, self._knows_max_steps = finite_number(record["max_steps"]), True

    def add_train(self, record: RecordDict, position: Position) -> None:
        if position.epoch != self._position.epoch:
            self._earlier_length = self._last_logged_iter()
        self._position, self._train = position, record
        if record["_type"] == "train_iter":
            self._log_points.append((position, record))

    @property
    def eta(self) -> float | None:
        return _eta_of(self._train)

    @property
    def is_known(self) -> bool:
        return bool(self.max_steps) or self.fraction_done is not None or self.eta is not None

    @property
    def is_by_eta(self) -> bool:
        return not self.max_steps and (self._position.epoch is None or not self._position.max_epoch)

    @property
    def fraction_done(self) -> float | None:
        """From 0 to 1, if the log gives a total or an ETA."""
        if not self.is_by_eta:
            by_steps = (self._position.step or 0) / self.max_steps if self.max_steps else 0.0
            return max(by_steps, self._fraction_of_epochs())
        eta, elapsed = self.eta, finite_number(self._train.get("elapsed"))
        if eta is not None and eta <= 0:
            return 1.0
        return elapsed / (elapsed + eta) if eta is not None and elapsed and elapsed > 0 else None

    def is_reached_at(self, last_step: int) -> bool:
        """`last_step` is that of `run_end`, which lacks an iteration that a `break` left open."""
        fraction, total = self.fraction_done or 0.0, self.total_steps()
        if fraction >= 1 or (total is not None and last_step + 1 >= total):
            return True
        if self.is_by_eta or not fraction:
            return self._is_eta_within_a_log_period()
        # `max_steps` may have come before `max_epoch`. An ETA, in whole seconds, shows that in a long run.
        elapsed = finite_number(self._train.get("elapsed")) or 0.0
        by_epochs = elapsed * (1 - fraction) / fraction
        return self._is_eta_within_a_log_period() and by_epochs > 2 * ((self.eta or 0) + 1)

    def total_steps(self) -> int | None:
        """`max_steps`, or the epochs' steps if those are fewer and the log counts one for each iteration."""
        totals = [int(self.max_steps)] if self.max_steps else []
        if self._log_points:
            step, epoch, iteration, max_epoch, epoch_iters, _ = self._log_points[-1][0]
            if epoch and iteration and max_epoch and epoch_iters:
                totals += [max_epoch * epoch_iters] * (step == (epoch - 1) * epoch_iters + iteration)
        return min(totals, default=None)

    def _fraction_of_epochs(self) -> float:
        _, epoch, iteration, max_epoch, epoch_iters, _ = self._position
        if epoch is None or not max_epoch:
            return 0.0
        if (epochs := finite_number(self._train.get("epochs_done"))) is not None:
            return epochs / max_epoch
        if self._train["_type"] == "train_epoch":
            if not self.is_epoch_cut_short():
                return epoch / max_epoch
            iteration, epoch_iters = self._last_logged_iter(), self._log_points[-1][0].epoch_iters
        return (epoch - 1 + (iteration / epoch_iters if iteration and epoch_iters else 0.0)) / max_epoch

    def is_epoch_cut_short(self) -> bool:
        """Our meters write an epoch's record after a `break` too. Then a log point is missing before it."""
        is_our_epoch = "_v" in self._train and self._train["_type"] == "train_epoch"
        if not is_our_epoch or not self._log_points or self._is_eta_within_a_log_period():
            return False
        done, epoch_iters = self._last_logged_iter(), self._log_points[-1][0].epoch_iters
        needed = (epoch_iters or 0) - self._log_period()
        # If the epoch before was short too, they are limited on purpose, or `epoch_iters` is too high.
        return done < needed and not 0 < self._earlier_length < needed

    def _is_eta_within_a_log_period(self) -> bool:
        if self._knows_max_steps or not self._log_points:
            return False
        position, record = self._log_points[-1]
        eta, elapsed = _eta_of(record), finite_number(record.get("elapsed"))
        if eta is None or elapsed is None or not position.step:
            return False
        return eta <= 1.5 * self._log_period() * elapsed / position.step + 0.5  # An ETA is rounded.

    def _last_logged_iter(self) -> int:
        """In the present epoch."""
        last = self._log_points[-1][0] if self._log_points else Position()
        return (last.iter or 0) if last.epoch == self._position.epoch else 0

    def _log_period(self) -> int:
        """In iterations. It may be too long just after a resume."""
        before, last = (self._log_points[index][0].iter or 0 for index in (0, -1))
        return last - before if last > before else last


def starts_training(run_start: RecordDict) -> bool:
    """A val meter with a `config` writes a `run_start` too. Only a train meter's has this key."""
    return "max_steps" in run_start


def _eta_of(record: RecordDict) -> float | None:
    with suppress(ValueError):
        return read_eta_seconds(record.get("eta"))
    return None
