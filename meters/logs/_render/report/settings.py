"""The runs' settings for the page: which differ, with their values, and which all have in common."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from meters._display import display_text
from meters.logs._analysis.contents import Contents
from meters.logs._analysis.settings import differing_keys, identity
from meters.logs._render.report.cells import setting
from meters.schemas._base import flat_config


class Settings(NamedTuple):
    runs: int  # Those that have any.
    differing: list[tuple[str, list[tuple[str | None, int]]]]  # Each value's text, and its number of runs.
    shared: list[tuple[str, str]]


def settings_of(configs: Sequence[dict[str, Any]], first: Sequence[str] = ()) -> Settings:
    """`first` are keys to list before the others."""
    configs = [config for config in configs if config]
    differing = dict.fromkeys([*first, *differing_keys(configs)])
    keys = dict.fromkeys(key for config in configs for key in config)
    # A null in one run and no such key in another are the same setting for a group, but they aren't shared.
    differing |= dict.fromkeys(key for key in keys if not all(key in config for config in configs))
    return Settings(
        len(configs),
        [(display_text(key), _values(configs, key)) for key in differing],
        [(display_text(key), setting(configs[0], key).text) for key in keys if key not in differing],
    )


def environment(run: Contents) -> dict[str, Any]:
    """The versions and the machine, as the run last logged them. The load average is of one moment."""
    logged = run.table("run_start", "train_epoch", "val_epoch", "test_epoch", "loader_epoch")
    rows = logged.has("_env").nonzero()[0]
    last = logged.record_at(int(rows[-1]), ["_env"])["_env"] if len(rows) else None
    pairs = flat_config(last, "/") if isinstance(last, dict) else ()
    return {key: value for key, value in pairs if not key.startswith("load")}


def _values(configs: Sequence[Mapping[str, Any]], key: str) -> list[tuple[str | None, int]]:
    """Numbers come in their order, then other values, and last the runs without the key, as None."""
    alike: dict[str, list[Mapping[str, Any]]] = {}
    for config in configs:
        if key in config:
            alike.setdefault(identity(config[key]), []).append(config)
    cells = [(setting(each[0], key), len(each)) for each in alike.values()]
    cells.sort(key=lambda each: (each[0].sort is None, each[0].sort or 0))
    missing = sum(key not in config for config in configs)
    return [*((cell.text, count) for cell, count in cells), *[(None, missing)] * bool(missing)]
