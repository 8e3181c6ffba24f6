"""`compare`: two runs' speed, best epochs and settings, side by side."""

from typing import Any

import numpy as np

from meters._display import Displayed, Grid, display_text, seconds, setting_text
from meters.logs._analysis.settings import differing_keys
from meters.logs._analysis.summary import best_epochs, best_text, step_times, timed_table
from meters.logs._analysis.time_ratio import time_ratio
from meters.logs._log import Log, Path, read_log
from meters.logs._table.table import Floats

_MAX_STEP_SECONDS = 1e9  # A larger value can't be a step time, and is ignored.


class Comparison(Displayed, dict[str, Any]):
    """A dict of plain data, which prints as tables. Each pair in it is A's value, then B's."""

    def _grids(self) -> list[Grid]:
        rows = []
        for phase, speed in self["speed"].items():
            rows.append(_row(phase, speed))
            rows += [_row(f"  {name}", section) for name, section in speed["sections"].items()]
        others = [("log", *self["files"])]
        others.append(("best", *("; ".join(map(best_text, bests)) or None for bests in self["best"])))
        others += [(f"config/{key}", *map(setting_text, pair)) for key, pair in self["config"].items()]
        others += [(key, *pair) for key, pair in self["env"].items()]
        return [Grid(rows, ("time", "A", "B", "B / A", "95% interval", "")), Grid(others, ("", "A", "B"))]


def compare(a: Path | Log, b: Path | Log) -> Comparison:
    """Is run B faster than run A, by more than their noise? Each is a path or a log.

    Under `speed`, `train` and `val` each have B's time over A's as `ratio`, its `interval`, a `verdict`, and
    the same for their `sections`. `best` has each run's best epochs, and `config` and `env` the
    settings and the versions that differ.
    """
    logs = [log if isinstance(log, Log) else read_log(log) for log in (a, b)]
    speed = {}
    for phase in ("train", "val"):
        first, second = (_times(log, phase) for log in logs)
        shared = [key for key in first if key in second and key != "dt"]
        # An untimed section, such as the data wait of a loop without `iter_tic`, holds only zeros.
        sections = {key[3:]: time_ratio(first[key], second[key]) for key in shared if first[key].any()}
        speed[phase] = time_ratio(first["dt"], second["dt"]) | {"sections": sections}
    configs = [log._contents.config for log in logs]
    first_env, second_env = map(_environment, logs)
    pairs = {key: [first_env.get(key), second_env.get(key)] for key in first_env | second_env}
    return Comparison(
        files=[", ".join(file.name for file in log._contents.files) for log in logs],
        speed=speed,
        best=[best_epochs(log._contents) for log in logs],
        config={key: [each.get(key) for each in configs] for key in differing_keys(configs) if all(configs)},
        env={key: pair for key, pair in pairs.items() if pair[0] != pair[1]},
    )


def _times(log: Log, phase: str) -> dict[str, Floats]:
    """Seconds per iteration and in each section, without the first record after each start."""
    if phase == "val" and not {"val_iter", "val_epoch"} & set(log.counts):
        phase = "test"
    contents = log._contents
    table = timed_table(contents, phase)
    trained = timed_table(contents, "train")
    starts = contents.restarts.process_starts(contents.table("run_start"), trained if len(trained) else table)
    is_warm = np.diff(starts.searchsorted(table.order, "right"), prepend=0) == 0
    columns = {"dt": step_times(table)} | {
        key: table.numbers(key) for key in table.keys if key.startswith("dt_")
    }
    return {
        key: times[is_warm & (times >= 0) & (times < _MAX_STEP_SECONDS)] for key, times in columns.items()
    }


def _environment(log: Log) -> dict[str, Any]:
    """The last `_env`, with the load as its mean over the run."""
    table = log._contents.table("train_epoch", "val_epoch", "test_epoch", "loader_epoch")
    envs = [env for env in table.objects("_env") if isinstance(env, dict)]
    loads = [env["load"] for env in envs if type(env.get("load")) in (int, float) and 0 <= env["load"] < 1e6]
    return (envs[-1] if envs else {}) | ({"load": round(sum(loads) / len(loads), 2)} if loads else {})


def _row(label: str, speed: dict[str, Any]) -> tuple[object, ...]:
    interval = speed["interval"] and " to ".join(f"{end:.3f}" for end in speed["interval"])
    verdict = speed["verdict"] + (f" ({display_text(speed['reason'])})" if speed["reason"] else "")
    return (
        label,
        *map(seconds, speed["seconds"]),
        speed["ratio"] and f"{speed['ratio']:.3f}",
        interval,
        verdict,
    )
