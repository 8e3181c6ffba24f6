"""Records for people."""

from datetime import timedelta
from typing import Any

from meters.schemas import Progress, Record
from meters.schemas._records import is_measurement
from meters.sinks._screens import Bar, screen
from meters.sinks._stdout import surviving_stdout

_MOST_VALUES = 8
_LEFT_OUT = {"grad_norm", "tp", "fp", "tn", "fn", "confusion", "tokens"}
_BY_CLASS = ("f1/", "iou/", "precision/", "recall/")
_LONGEST_VECTOR = 4


class Console:
    """A progress bar that moves at log points, and a line for each epoch:

        val 3/90  loss 1.32  top1_err 31.2  top5_err 11.05  2,410/s  in 20.7s  * best

    Where stdout is neither a terminal nor Jupyter, the bar is a plain line at each log point. All instances
    share one display.
    """

    def __call__(self, record: Record) -> None:
        wire = record.to_dict()
        phase, _, span = wire["_type"].partition("_")
        if phase == "run":
            return
        meter = _printable(" ".join(str(part) for part in (phase, wire.get("name"), _rank(wire)) if part))
        title = _printable(f"{meter} {wire.get('epoch', '')}".strip())
        with surviving_stdout():
            if span == "epoch":
                screen().finish(
                    meter, f"{title}  {_values(wire, ended=True)}", best=bool(wire.get("is_best"))
                )
            else:
                place = getattr(record, "iter", None) or Progress(wire.get("step") or 0)
                screen().advance(meter, Bar(title, place, _values(wire, ended=False)))


def _values(wire: dict[str, Any], *, ended: bool) -> str:
    keys = [key for key in wire if is_measurement(key) and key not in _LEFT_OUT and not key.startswith("lr/")]
    keys = [key for key in keys if not _is_detail(key, wire)]
    keys.sort(key=lambda key: (key != "loss", key != str(wire.get("best_by"))[4:]))
    shown = [key for key in keys if key != "lr"][:_MOST_VALUES] + ["lr"] * ("lr" in wire)
    parts = [f"{key} {_number(wire[key])}" for key in shown]
    if wire.get("tokens_per_sec") is not None:
        parts.append(f"{_number(wire['tokens_per_sec'])} tokens/s")
    elif wire.get("samples_per_sec") is not None:
        parts.append(f"{_number(wire['samples_per_sec'])}/s")
    elif wire.get("dt"):
        parts.append(f"{_number(1 / wire['dt'])} it/s")
    if ended and wire.get("duration") is not None:
        took = wire["duration"]
        parts.append(f"in {took:.1f}s" if took < 60 else f"in {timedelta(seconds=round(took))}")
    elif not ended and wire.get("eta"):
        parts.append(f"eta {wire['eta']}")
    if wire.get("nonfinite"):
        parts.append(f"non-finite: {', '.join(wire['nonfinite'])}")
    return _printable("  ".join(parts))


def _is_detail(key: str, wire: dict[str, Any]) -> bool:
    """A value of one class, an element of a long vector, or a matrix."""
    vector, _, index = key.rpartition("/")
    is_element = index.isdecimal() and f"{vector}/{_LONGEST_VECTOR}" in wire
    return is_element or isinstance(wire[key], list) or ("macro_f1" in wire and key.startswith(_BY_CLASS))


def _rank(wire: dict[str, Any]) -> str | None:
    return f"(rank {wire['rank']})" if "rank" in wire else None


def _number(value: object) -> str:
    if isinstance(value, int | float):
        return f"{value:,.0f}" if 1000 <= abs(value) < 1e9 else f"{value:.4g}"
    return "-" if value is None else str(value)


def _printable(text: str) -> str:
    return "".join(char if char.isprintable() else "?" for char in text)
