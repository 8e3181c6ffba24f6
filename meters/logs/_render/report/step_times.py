"""The table of where a step's time goes."""

from collections.abc import Sequence

import numpy as np

from meters._display import seconds
from meters._health.resources.spans import steps_covered
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.summary import step_times, timed_table
from meters.logs._render.report.cells import Cell, Cells, Sheet, number, sheet


def time_sheet(runs: Sequence[tuple[int, Contents]]) -> Sheet:
    rows = [(index, cells) for index, run in runs if (cells := _time_cells(run))]
    return sheet(rows)


def _time_cells(run: Contents) -> Cells:
    """Means, weighted as the summary's `data_share` is. Empty if the log doesn't split its steps."""
    table = timed_table(run, "train")
    sections = [key for key in table.keys if key.startswith("dt_") and key not in ("dt_data", "dt_net")]
    dt, data = step_times(table), table.numbers("dt_data")
    rows = run.restarts.in_last_run[table.order] & (dt >= 0)
    has_data = bool((rows & (data >= 0)).any())
    rows &= (data >= 0) | (not has_data)
    if not rows.any() or not (has_data or sections):
        return {}
    parts = {"waiting for data": data, "working": dt - data} if has_data else {}
    # A section that didn't run in a record's span has no value there.
    parts |= {f"in {key[3:]}": np.nan_to_num(table.numbers(key)) for key in sections}
    with np.errstate(all="ignore"):
        steps = steps_covered(*(table.numbers(key)[rows] for key in ("epoch", "iter", "step")))
        step, *means = (float((each[rows] * steps).sum() / steps.sum()) for each in (dt, *parts.values()))
    if not 0 < step < np.inf:
        return {}
    return {("a step", "number"): number(step, seconds(step))} | {
        (name, "number"): Cell(f"{seconds(mean)} · {mean / step:.0%}", mean / step, share=min(mean / step, 1))
        for name, mean in zip(parts, means, strict=True)
        if 0 <= mean < np.inf
    }
