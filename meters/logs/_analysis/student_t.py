"""Student's t and Welch's interval. The base install has no SciPy, which the tests hold these to."""

import math
from functools import lru_cache
from typing import NamedTuple

_MAX_TERMS = 10_000


class Sample(NamedTuple):
    n: int
    mean: float
    std: float  # The sample's, with n - 1.


def welch_interval(a: Sample, b: Sample) -> tuple[float, float] | None:
    """The 95% interval for a's mean minus b's. None with a single value, or if a float can't hold it."""
    if min(a.n, b.n) < 2:
        return None
    errors = [each.std / math.sqrt(each.n) for each in (a, b)]
    error, half_width = math.hypot(*errors), 0.0
    if not math.isfinite(error):
        return None
    if error:
        # Welch-Satterthwaite, from each sample's share of the variance, so that no power overflows.
        freedom = 1 / ((errors[0] / error) ** 4 / (a.n - 1) + (errors[1] / error) ** 4 / (b.n - 1))
        half_width = t_quantile(0.975, freedom) * error
    low, high = a.mean - b.mean - half_width, a.mean - b.mean + half_width
    return (low, high) if math.isfinite(low) and math.isfinite(high) else None


@lru_cache(maxsize=256)
def t_quantile(probability: float, freedom: float) -> float:
    """For a probability of 0.96 or more, where `_upper_tail` converges, and any degrees of freedom from 1."""
    low, high = (
        1.75,
        1 / (1 - probability),
    )  # The normal's quantile is above the one, Cauchy's below the other.
    while low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if _upper_tail(middle, freedom) > 1 - probability else (low, middle)
    return middle


def _upper_tail(t: float, freedom: float) -> float:
    """P(T > t), which is half the regularised incomplete beta function I_x(freedom / 2, 1 / 2)."""
    a, b, x = freedom / 2, 0.5, freedom / (freedom + t * t)
    log_beta = math.lgamma(a) + math.lgamma(b) - math.lgamma(a + b)
    front = math.exp(a * math.log(x) + b * math.log1p(-x) - log_beta) / a
    # Its continued fraction, 1 + d1 / (1 + d2 / (1 + ...)), by Lentz's method.
    fraction, numerators, denominators = 1.0, 1.0, 0.0
    for index in range(1, _MAX_TERMS):
        m = index // 2
        term = (-(a + m) * (a + b + m) if index % 2 else m * (b - m)) * x / ((a + index - 1) * (a + index))
        numerators, denominators = 1 + term / numerators, 1 / (1 + term * denominators)
        fraction *= numerators * denominators
        if abs(numerators * denominators - 1) < 1e-15:
            break
    return front / fraction / 2
