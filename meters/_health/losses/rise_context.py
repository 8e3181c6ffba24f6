"""What else a log says about a rising loss: the rate's warm-up, the val metric and a reward."""

import math
import re
from collections import deque
from functools import lru_cache
from operator import sub
from statistics import fmean
from typing import Literal, NamedTuple

import numpy as np

from meters._health.batch import Floats, first_of
from meters._health.finding import finite_number, loss_key
from meters.schemas._base import RecordDict

REWARD_KEYS = ("reward", "mean_reward", "reward_mean", "reward/mean", "rollout/ep_rew_mean")

_HIGHER_IS_BETTER = r"acc(uracy)?(@?1)?|top[-_]?1|m?ap(_?[\d.:-]+)?|m?_?iou|dice|f1|auc|auroc|bleu|reward"
_LOWER_IS_BETTER = r"err(or)?|wer|cer"
_METRIC = re.compile(
    rf"(?i)(?!min_|max_|best_)(.*[/_.])?((?P<higher>{_HIGHER_IS_BETTER})|{_LOWER_IS_BETTER})(\(.\))?"
)

_MAX_VAL_SETS = 32
_MIN_CHANGE = 0.01  # A val metric is better or worse if it has changed by 1%.
_REWARD_WINDOW = 10


class WarmUp:
    """Follows the learning rate."""

    def __init__(self) -> None:
        self._rate: float | None = None
        self._rises = 0
        self._has_fallen = False
        self.is_rising = False  # With the last record.
        self.records_since = math.inf  # Since the rate last rose, in the warm-up that the run began with.

    def add(self, rate: float) -> None:
        previous, self._rate = self._rate, rate
        if previous is None:
            return
        self.is_rising, self._has_fallen = rate > previous, self._has_fallen or rate < previous
        self._rises += self.is_rising
        # A single step up is a change of the rate, and no warm-up.
        is_warm_up = self.is_rising and self._rises > 1 and not self._has_fallen
        self.records_since = 0 if is_warm_up else self.records_since + 1

    def add_all(self, rates: Floats) -> None:
        if self._rate is None and len(rates):
            self._rate, rates = float(rates[0]), rates[1:]
        if self._rate is None or not len(rates):
            return
        changes = rates - np.concatenate(([self._rate], rates[:-1]))
        first_fall = 0 if self._has_fallen else first_of(np.flatnonzero(changes < 0), len(rates))
        rises = np.flatnonzero(changes[:first_fall] > 0)  # Later ones no longer count.
        self._rises += len(rises)
        if len(rises) and self._rises > 1:
            self.records_since = len(rates) - 1 - int(rises[-1])
        else:
            self.records_since += len(rates)
        self._rate, self.is_rising = float(rates[-1]), bool(changes[-1] > 0)
        self._has_fallen = first_fall < len(rates)


class _ValPass(NamedTuple):
    score: float  # Higher is better.
    train_loss: float


class ValScores:
    """Each val set's main metric, or else its loss, in the latest passes."""

    def __init__(self) -> None:
        self._sets: dict[tuple[str, str, str], deque[_ValPass]] = {}

    def add(self, record: RecordDict, train_loss: float) -> None:
        # The shortest name is the overall figure: `f1`, and not `person_f1`.
        key = min(filter(metric_sign, record), key=len, default=None) or loss_key(record)
        if key is None or (value := finite_number(record[key])) is None:
            return
        val_set = record["_type"], str(record.get("name")), key
        if val_set in self._sets or len(self._sets) < _MAX_VAL_SETS:
            passes = self._sets.setdefault(val_set, deque(maxlen=30))
            passes.append(_ValPass((metric_sign(key) or -1) * value, train_loss))

    def change_above(self, train_loss: float) -> Literal["better", "worse"] | None:
        """How the latest pass, at a train loss above this one, compares with the best pass below it.

        Passes are sorted by their train loss and not by time, since anything beats the untrained model.
        """
        better = worse = 0
        for (_, _, key), passes in self._sets.items():
            best = max((each.score for each in passes if each.train_loss <= train_loss), default=None)
            if best is not None and passes[-1].train_loss > train_loss:
                gain, margin = passes[-1].score - best, _MIN_CHANGE * abs(best)
                # A val loss can count against a run, but only a metric is a second opinion in its favour.
                better += gain > margin and metric_sign(key) != 0
                worse += gain < -margin
        return "better" if better > worse else "worse" if worse else None


class RewardTrend:
    """In reinforcement learning the loss measures no progress: GRPO's is a KL term that grows from 0."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=2 * _REWARD_WINDOW)
        self._count = 0
        self._first, self._best = 0.0, -math.inf  # Means of a window.

    def add_all(self, rewards: list[float]) -> None:
        start = 0
        while start < len(rewards):
            part = rewards[start : start + _REWARD_WINDOW - self._count % _REWARD_WINDOW]
            self._recent += part
            self._count, start = self._count + len(part), start + len(part)
            if self._count % _REWARD_WINDOW == 0:
                mean = self._mean()
                self._first = mean if self._count == _REWARD_WINDOW else self._first
                self._best = max(self._best, mean)

    @property
    def holds_up(self) -> bool:
        """Whether there is a reward, and it is near its best: within its noise, or a quarter of its gain."""
        rewards = list(self._recent)
        if len(rewards) < 2:
            return False
        error = fmean(map(abs, map(sub, rewards[1:], rewards))) / math.sqrt(_REWARD_WINDOW)
        return self._best - self._mean() <= max(5 * error, (self._best - self._first) / 4)

    def _mean(self) -> float:
        return fmean(list(self._recent)[-_REWARD_WINDOW:])


class RiseContext:
    def __init__(self) -> None:
        self.warm_up, self.val, self.reward = WarmUp(), ValScores(), RewardTrend()

    def add_train(self, record: RecordDict) -> None:
        if (rate := finite_number(record.get("lr"))) is not None:
            self.warm_up.add(rate)
        for key in REWARD_KEYS:
            if key in record and (reward := finite_number(record[key])) is not None:
                self.reward.add_all([reward])
                break

    def is_learning_above(self, train_loss: float) -> bool:
        """Whether the model does well although its train loss has risen above this."""
        return self.reward.holds_up or self.val.change_above(train_loss) == "better"


@lru_cache(maxsize=4096)
def metric_sign(key: str) -> int:
    """1 for a usual metric that is better when higher, -1 for one that is better when lower, else 0."""
    match = _METRIC.fullmatch(key)
    if match is None or "loss" in key.lower():
        return 0
    return 1 if match["higher"] else -1
