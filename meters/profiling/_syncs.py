"""The lines that read a tensor into Python. On an accelerator each such read waits for all queued work."""

import linecache
import os
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any, NamedTuple

from meters._display import Displayed, Grid
from meters._errors import require

# The torch functions that read a tensor, and the name that the report shows for each.
_READ_OPS = {
    **{name: name for name in ("item", "tolist", "numpy", "cpu", "equal", "allclose", "is_nonzero")},
    **{f"__{name}__": name for name in ("bool", "float", "int", "index", "complex", "format", "contains")},
    "__repr__": "format",
    "__array__": "numpy",
}
_DISPATCH_MODULES = ("torch.overrides", "torch._tensor", "torch.utils._device", __name__)


class Site(NamedTuple):
    file: str
    line: int
    op: str
    count: int  # type: ignore[assignment]  # Hides tuple's method, which nobody needs here.


class Syncs(Displayed):
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, int, str]] = Counter()

    @property
    def sites(self) -> list[Site]:
        """Each line and kind of read, the most frequent first."""
        return [Site(*site, count) for site, count in self._counts.most_common()]

    def _grids(self) -> list[Grid]:
        rows = [
            (
                count,
                op,
                f"{file.removeprefix(os.getcwd() + os.sep)}:{line}",
                linecache.getline(file, line).strip(),
            )
            for file, line, op, count in self.sites
        ]
        return [Grid(rows, ("reads", "op", "where", "code")) if rows else Grid([["no tensor was read"]])]


@contextmanager
def find_syncs() -> Iterator[Syncs]:
    """Find the lines of your code that read a tensor into Python. It works on a CPU too.

        with find_syncs() as found:
            train_step()
        print(found)

    Each of `found.sites` has `file`, `line`, `op` and `count`. Reads inside torch or meters are skipped.
    """
    torch, found = require("torch", "torch"), Syncs()

    class SyncCounter(torch.overrides.TorchFunctionMode):  # type: ignore[name-defined,misc]
        def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            name = getattr(function, "__name__", "")
            copies_to_host = name == "to" and _is_blocking_copy_to_host(args, kwargs or {})
            op = "cpu" if copies_to_host else _READ_OPS.get(name)
            if op and (frame := _users_frame(sys._getframe(1))):
                found._counts[frame.f_code.co_filename, frame.f_lineno, op] += 1
            return function(*args, **kwargs or {})

    with SyncCounter():
        yield found


def _is_blocking_copy_to_host(args: Any, kwargs: dict[str, Any]) -> bool:
    """For the arguments of `Tensor.to`. False for a CPU tensor, or every `.to(device)` would count."""
    target = kwargs.get("device", args[1] if len(args) > 1 else None)
    to_host = (target if isinstance(target, str) else getattr(target, "type", None)) == "cpu"
    return to_host and not kwargs.get("non_blocking") and not args[0].is_cpu


def _users_frame(frame: FrameType | None) -> FrameType | None:
    """The caller that asked for the read, unless that is torch or meters."""
    while frame is not None:
        module = str(frame.f_globals.get("__name__"))
        package = module.partition(".")[0]
        if module not in _DISPATCH_MODULES and not _reads_for_its_caller(package, frame):
            return None if package in ("torch", "meters") else frame
        frame = frame.f_back
    return None


def _reads_for_its_caller(package: str, frame: FrameType) -> bool:
    """NumPy and the standard library read for their caller, as logging does when it formats a tensor."""
    # A user's own `trace.py` may have the name of a standard module.
    is_in_stdlib_folder = frame.f_code.co_filename.startswith((os.path.dirname(os.__file__), "<frozen"))
    return package == "numpy" or (package in sys.stdlib_module_names and is_in_stdlib_folder)
