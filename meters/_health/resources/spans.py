"""How many steps the times in a record stand for. `data_bound` and the summary weigh records by this."""

import numpy as np

from meters._health.batch import Floats


def steps_covered(epochs: Floats, iters: Floats, steps: Floats) -> Floats:
    """Those since the record before, or since its epoch began. Records run along the last axis."""
    covered = np.diff(np.where(np.isnan(iters), steps, iters), prepend=np.nan)
    # The first record of a log, or after a restart, has none before it.
    is_known = covered > 0
    ordered, count = np.sort(np.where(is_known, covered, np.inf)), is_known.sum(-1, keepdims=True)
    if ordered.size:
        middle = np.take_along_axis(ordered, np.concatenate([(count - 1) // 2, count // 2], -1), -1)
        usual = np.where(count > 0, middle.mean(-1, keepdims=True), 1.0)
        covered = np.where(is_known, covered, np.fmin(np.where(iters > 0, iters, np.nan), usual))
    begins_epoch = ~is_known & (np.diff(epochs, prepend=np.nan) > 0) & (iters > 0)
    covered[begins_epoch] = iters[begins_epoch]
    # A logger that gives an epoch's first batch a line goes on with a running mean, which holds that
    # batch again. It is the one that waits for the workers to start, so it mustn't count twice.
    is_repeated = (iters[..., :-1] == 1) & (iters[..., 1:] > 2)
    covered[..., :-1][is_repeated] = 0
    covered[..., 1:][is_repeated] = iters[..., 1:][is_repeated]
    return covered
