"""The ratio of two runs' mean times, with an interval that allows for correlated steps."""

import math
from typing import Any

import numpy as np

from meters.logs._analysis.student_t import t_quantile
from meters.logs._table.table import Floats

MIN_RECORDS = 10

# Neighbouring times are correlated, but the means of long blocks hardly are. What remains would make a 95%
# interval too narrow, so it is made as a 97.5% interval.
_QUANTILE = 0.9875


def time_ratio(a: Floats, b: Floats) -> dict[str, Any]:
    """B's time over A's, its interval, and the verdict that follows."""
    means = [float(times.mean()) if len(times) else None for times in (a, b)]
    ratio = means[1] / means[0] if means[0] and means[1] else None
    result = {"ratio": ratio, "interval": None, "verdict": "inconclusive", "seconds": means}
    result["records"] = [len(a), len(b)]
    if min(len(a), len(b)) < MIN_RECORDS:
        reason = f"too few records: {len(a)} and {len(b)} after warm-up, and each run needs {MIN_RECORDS}"
        return result | {"reason": reason}
    if not ratio:
        return result | {"reason": "a run's times are all 0"}
    blocks = 10 if min(len(a), len(b)) >= 50 else 5
    error = math.hypot(_relative_error(a, blocks), _relative_error(b, blocks))
    # The last term keeps rounding from deciding between two runs with no noise at all.
    half_width = t_quantile(_QUANTILE, blocks - 1) * error + 1e-9
    low, high = ratio * math.exp(-half_width), ratio * math.exp(half_width)
    verdict = "faster" if high < 1 else "slower" if low > 1 else "inconclusive"
    return result | {"interval": [low, high], "verdict": verdict, "reason": None}


def _relative_error(times: Floats, blocks: int) -> float:
    means = [block.mean() for block in np.array_split(times / times.mean(), blocks)]
    return float(np.std(means, ddof=1) / math.sqrt(blocks))
