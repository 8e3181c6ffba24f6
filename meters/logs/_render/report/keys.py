"""The order of the plots: by topic, and within a topic what the reader most likely wants first."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

from meters._display import display_text
from meters._health.finding import is_loss
from meters.logs._render.curves import axis_label
from meters.logs._render.report.class_scores import CLASS_SCORE
from meters.logs._render.report.sources import KeyName
from meters.logs._render.report.thinning import Series
from meters.schemas._patterns import BLOCK_PREFIX
from meters.schemas._records import is_measurement

TOPICS = _METRICS, _OPTIMISER, _SPEED, _MEMORY, _OTHER = (
    "Loss and metrics",
    "Optimiser",
    "Speed",
    "Memory",
    "Other keys",
)
_OPEN_AT_FIRST = {_METRICS: 6, _OPTIMISER: 3, _SPEED: 3, _MEMORY: 3, _OTHER: 0}
_MAX_OPEN_MAIN_KEYS = 24
# In the order in which they are shown.
_KNOWN = dict.fromkeys(("lr", "grad_norm", "loss_max", "grad_norm_max"), _OPTIMISER)
_KNOWN |= dict.fromkeys(
    ("tokens_per_sec", "samples_per_sec", "dt", "dt_data", "gpu_util", "gpu_power"), _SPEED
)
_KNOWN |= dict.fromkeys(("gpu_mem", "ram_process", "ram_used", "gpu_reserved"), _MEMORY)
_PLACE_OF_KNOWN = {key: place for place, key in enumerate(_KNOWN)}
_BOOKKEEPING = ("tokens", "batches", "ram_total")  # `is_measurement` takes these for a user's keys.


def described_keys(
    runs: Sequence[Sequence[Series]], main_keys: Collection[str]
) -> dict[KeyName, dict[str, Any]]:
    """Every key that a run has numbers for. `main_keys` are the runs' losses, and those of their bests."""
    having = Counter(name for run in runs for name in dict.fromkeys(each.name for each in run))
    not_zero = {each.name for run in runs for each in run if each.logged.y.any() or len(each.nans)}

    def is_main(name: KeyName) -> bool:
        return name.key in main_keys and name.record_type is None

    def importance(name: KeyName) -> tuple[int, ...]:
        place = _PLACE_OF_KNOWN.get(name.key, len(_KNOWN))
        return not is_main(name), is_main(name) and not is_loss(name.key), place, -having[name]

    described, counts = {}, Counter[str]()
    for name in sorted(having, key=importance):
        topic = _METRICS if is_main(name) else _topic(name) if name in not_zero else _OTHER
        limit = _MAX_OPEN_MAIN_KEYS if is_main(name) else _OPEN_AT_FIRST[topic]
        suffix = "" if name.record_type is None else f" in {display_text(name.record_type)} records"
        described[name] = {
            "name": display_text(name.key) + suffix,
            "title": axis_label(name.key) + suffix,
            "topic": topic,
            # A log of a loader or of one val pass has nothing else to show.
            "isOpen": counts[topic] < limit
            or (not counts[topic] and all(each.record_type for each in having)),
            # An average would round a schedule's corners, and hide the peaks that a maximum is logged for.
            "isSmoothed": not _is_learning_rate(name.key) and not name.key.endswith("_max"),
            "hasOutliers": not _is_learning_rate(name.key),
            "block": name.key[len(BLOCK_PREFIX) :] if _is_block(name) else None,
        }
        counts[topic] += 1
    return described


def _topic(name: KeyName) -> str:
    key = name.key
    if name.record_type or _is_block(name) or CLASS_SCORE.fullmatch(key) or key in _BOOKKEEPING:
        return _OTHER
    if key in _KNOWN:
        return _KNOWN[key]
    if _is_learning_rate(key):
        return _OPTIMISER
    if key.startswith("dt_") or key.endswith("_per_sec"):
        return _SPEED
    return _METRICS if is_measurement(key) else _OTHER


def _is_learning_rate(key: str) -> bool:
    return key == "lr" or key.startswith("lr/")


def _is_block(name: KeyName) -> bool:
    return name.key.startswith(BLOCK_PREFIX) and name.record_type is None
