"""Keys defined by a pattern, such as `top3_err`. One table drives both validation and the JSON Schema."""

import math
import re
from functools import lru_cache
from typing import Any, NamedTuple


class KeyPattern(NamedTuple):
    regex: str
    example: str
    description: str
    low: float = -math.inf
    high: float = math.inf

    def fault(self, value: object) -> str | None:
        """What is wrong with `value` under such a key, if anything."""
        if value is None:
            return None
        if isinstance(value, bool) or not isinstance(value, int | float):
            return "should be a number"
        if value < self.low:
            return f"should be at least {self.low:g}"
        return f"should be at most {self.high:g}" if value > self.high else None

    def json_schema(self) -> dict[str, Any]:
        bounds = {"minimum": self.low, "maximum": self.high}
        return {
            "description": self.description,
            "anyOf": [
                {"type": "number"} | {name: bound for name, bound in bounds.items() if math.isfinite(bound)},
                {"type": "null"},
            ],
        }


BLOCK_PREFIX, SLOWEST_RANK_PREFIX, SLOWEST_LAG_PREFIX = "grad_norm/", "slowest_rank/", "slowest_lag/"
# In MLflow's file store, the sink adds this to the later of `f1` and `f1/cat`, and the reader removes it.
PATH_CLASH_MARK = "__"

PATTERNS = (
    KeyPattern(
        r"^([^/]+_)?top[0-9]+_err$",
        "top3_err",
        "Top-k error, in percent. With `min_` in front, the lowest of any epoch so far.",
        low=0,
        high=100,
    ),
    KeyPattern(
        r"^([^/]+_)?(top[0-9]+|binary)_acc$",
        "verb_top1_acc",
        "Top-k or binary accuracy, in percent. With `max_` in front, the highest of any epoch so far.",
        low=0,
        high=100,
    ),
    KeyPattern(
        r"^max_(map|precision|recall|f1|auc|macro_f1|miou|balanced_acc|r2)$",
        "max_map",
        "The highest of that score in any epoch so far.",
    ),
    KeyPattern(r"^min_(rmse|mae)$", "min_rmse", "The lowest of that error in any epoch so far."),
    KeyPattern(
        r"^(f1|iou|precision|recall)/.+$",
        "iou/road",
        "That score of one class, as a fraction; null if the class didn't occur. From PerClass.",
    ),
    KeyPattern(r"^dt_.+$", "dt_forward", "Mean seconds per iteration in the section of that name.", low=0),
    KeyPattern(r"^lr/.+$", "lr/head", "The latest of one of several learning rates."),
    KeyPattern(
        rf"^{BLOCK_PREFIX}.+$",
        "grad_norm/layers.0",
        "That block's largest gradient norm in the record's span.",
    ),
    KeyPattern(
        rf"^{SLOWEST_RANK_PREFIX}.+$",
        "slowest_rank/data",
        "The rank that spent longest waiting for its loader, or in that section. Reduced records only.",
    ),
    KeyPattern(
        rf"^{SLOWEST_LAG_PREFIX}.+$",
        "slowest_lag/data",
        "That rank's seconds there, minus the others' median, in the span.",
    ),
    KeyPattern(r"^.+_per_sec$", "tokens_per_sec", "The count of that name, per second of `dt`."),
)


@lru_cache(maxsize=4096)
def patterns_of(key: str) -> tuple[KeyPattern, ...]:
    return tuple(pattern for pattern in PATTERNS if re.search(pattern.regex, key))


def is_percent(key: str) -> bool:
    return any(pattern.high == 100 for pattern in patterns_of(key))


def is_gradient_norm(key: str) -> bool:
    """The model's or a block's. These are infinite now and then in a healthy run with a `GradScaler`."""
    return key == "grad_norm" or key.startswith(BLOCK_PREFIX)
