"""Which keys a user may add to a meter's records."""

from collections.abc import Iterable, Sequence

from meters._errors import label_text
from meters.metrics._base import Metric
from meters.schemas._base import TABLE_COLUMNS, Record, wire_keys
from meters.schemas._patterns import is_percent
from meters.schemas._records import SCORE_KEYS


class Keys:
    """Keeps two things from being written under one key."""

    def __init__(
        self, models: Iterable[type[Record]], metrics: Sequence[Metric], bests: Iterable[str]
    ) -> None:
        self.of_metrics: dict[str, Metric] = {}
        for metric in metrics:
            for key in metric.keys:
                if key in self.of_metrics:
                    raise ValueError(f"metrics: {self.of_metrics[key]} and {metric} would both write {key!r}")
                self.of_metrics[key] = metric
        # A score such as `f1` is free for a user's own value, unless one of this meter's metrics writes it.
        declared = {key for model in models for key in wire_keys(model)} - SCORE_KEYS
        self.own = declared | TABLE_COLUMNS | set(self.of_metrics) | set(bests)
        self._prefixes = ("_", "dt_", "lr/") if "lr" in declared else ("_", "dt_")
        self.users: dict[str, str] = {}  # This epoch's keys, and the argument that each came by.

    def claim(self, argument: str, key: str, claims: dict[str, str]) -> None:
        """Check a key that is new to `argument`, and note it in `claims`. `users` is left as it is."""
        label_text(f"a key of {argument}", key)
        if argument == "counts" and is_percent(key):
            raise ValueError(f"counts has the key {key!r}, which names a percentage; pass it in extra")
        for written in (key, f"{key}_per_sec") if argument == "counts" else (key,):
            if written in self.own or written.startswith(self._prefixes):
                raise ValueError(f"{argument} has the key {key!r}, but {written!r} is reserved; rename it")
            if other := self.users.get(written) or claims.get(written):
                raise ValueError(
                    f"{argument} has the key {key!r}, but {other} writes {written!r}; rename one"
                )
            claims[written] = argument if written == key else f"the rate of counts[{key!r}]"
