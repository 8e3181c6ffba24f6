"""Keeps the logs, runs and summaries that release 309b47b pickled loadable.

A pickle names each class by its module, and those classes have since been moved or renamed. Unpickling
imports `meters.logs` first, which registers the old names. No code should import them.
"""

import sys
from types import ModuleType
from typing import Any

from meters.logs._analysis.contents import Contents, FileInfo
from meters.logs._analysis.run_entry import RunEntry
from meters.logs._analysis.summary import Summary
from meters.logs._files.crashes import Crashes
from meters.logs._files.lines import EmptyLog, NotText, Problem
from meters.logs._table.store import Block, PackedStrings, RecordStore


class _DiscardedCache:
    """Stands in for a class that only a cache of `Contents` held. `Contents.__setstate__` drops those."""

    def __new__(cls, *fields: Any) -> "_DiscardedCache":
        return super().__new__(cls)


def _discarded(*names: str) -> dict[str, type]:
    return dict.fromkeys(names, _DiscardedCache)


_OLD_NAMES: dict[str, dict[str, type]] = {
    "meters.logs._contents": {"Contents": Contents, "File": FileInfo},
    "meters.logs._crashes": {"Crashes": Crashes},
    "meters.logs._league": {"Entry": RunEntry},
    "meters.logs._source": {"Problem": Problem, "EmptyLog": EmptyLog, "NotText": NotText},
    "meters.logs._store": {"Store": RecordStore, "Block": Block, "Texts": PackedStrings},
    "meters.logs._summary": {"Summary": Summary},
    "meters.logs._attempts": _discarded("History"),
    "meters.logs._best": _discarded("Best"),
    "meters._health.finding": _discarded("Place", "Sign"),
    "meters._health.loss": _discarded("Loss", "Spikes", "Rise", "Blowup", "Nans"),
    "meters._health.losses": _discarded("Losses"),
    "meters._health.memory": _discarded("Memory", "_Reading"),
    "meters._health.overfit": _discarded("Overfit"),
    "meters._health.progress": _discarded("Progress"),
    "meters._health.speed": _discarded("Speed", "_Timed"),
}


def register_old_names() -> None:
    # The modules that still exist were loaded by the imports above, so none is shadowed.
    for name, classes in _OLD_NAMES.items():
        vars(sys.modules.setdefault(name, ModuleType(name))).update(classes)
