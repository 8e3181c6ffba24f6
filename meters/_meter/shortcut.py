"""The short way in, for the usual update: finite single values on the host, and top-k of CPU tensors.

It gives what the general way gives, in a fraction of the time. A property test holds the two equal.
"""

import math
from typing import Any

from meters._meter.totals import Totals
from meters._runtime.arrays import is_host_tensor

INF = math.inf


def add_usual(
    totals: Totals,
    loss: Any,
    lr: Any,
    grad_norm: Any,
    preds: Any,
    labels: Any,
    top1: Any,
    top5: Any,
    size: Any,
) -> bool:
    """Add the update and return True, or change nothing and return False."""
    if totals.backlog or not (size is None or (type(size) is int and 0 < size < 2**29)):
        return False
    if loss is not None:
        loss = loss if type(loss) is float else _as_float(loss)
    if grad_norm is not None:
        grad_norm = grad_norm if type(grad_norm) is float else _as_float(grad_norm)
    if lr is not None and type(lr) is not float:
        groups: Any = getattr(lr, "param_groups", ())
        lr = groups[0].get("lr") if len(groups) == 1 else None
        if type(lr) is not float:
            return False
    if not (
        (loss is None or -INF < loss < INF)
        and (lr is None or -INF < lr < INF)
        and (grad_norm is None or -INF < grad_norm < INF)
        and (top1 is None or (type(top1) is float and 0.0 <= top1 <= 100.0))
        and (top5 is None or (type(top5) is float and 0.0 <= top5 <= 100.0))
    ):
        return False
    sums = None
    if preds is not None or labels is not None:
        if totals.only_top_k is None or top1 is not None or top5 is not None:
            return False
        sums = totals.only_top_k.usual_sums(preds, labels)
        if sums is None:
            return False
        size = size or preds.shape[0]

    totals.fed = True
    series, weight = totals.series, 1.0
    if size is not None:
        totals.counts["samples"] = totals.counts.get("samples", 0) + size
        weight = float(size)
    if loss is not None:
        (series.get("loss") or totals.series_of("loss")).add(loss, weight)
    if top1 is not None:
        (series.get("top1_err") or totals.series_of("top1_err")).add(top1, weight)
    if top5 is not None:
        (series.get("top5_err") or totals.series_of("top5_err")).add(top5, weight)
    if sums is not None:
        totals.add_sums(sums)
    if lr is not None:
        totals.latest["lr"] = lr
    if grad_norm is not None:
        totals.latest["grad_norm"] = grad_norm
        totals.span_peak = max(totals.span_peak, grad_norm)
    return True


def _as_float(value: Any) -> float:
    """NaN sends the update the general way."""
    number = value.item() if is_host_tensor(value) and not value.ndim else None
    return number if type(number) is float else math.nan
