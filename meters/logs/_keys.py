"""What another tool's key means: `Loss/train` is the train phase's `loss`, and `global_step` is `step`."""

import re
from functools import lru_cache

PHASES = {"train": "train", "training": "train", "test": "test"}
PHASES |= dict.fromkeys(("val", "valid", "validation", "eval"), "val")
POSITION_KEYS = frozenset({"epoch", "step", "iter"})
EXPORT_COLUMNS = frozenset({"_type", "_v", "attempt", "line"})  # Together, they mark our own CSV export.

_PREFIX = re.compile(rf"(?i)({'|'.join(PHASES)})[_/. ](.+)")
# Matches TensorBoard's `Loss/train`, and `loss_val`, but not `p_val`.
_SUFFIX = re.compile(rf"(?i)(.+(?=/)|loss|acc|accuracy)[/_]({'|'.join(PHASES)})")
_GROUP = re.compile(r"(?i)^(?:loss|losses|acc|accuracy)/")  # As in `Loss/val_loss`.
_STANDARD_NAMES = {"learning_rate": "lr", "global_step": "step", "iteration": "step"}
_STANDARD_NAMES |= {"time/total_timesteps": "step"}  # Stable-Baselines3's.
_STANDARD_NAMES |= {name: name for name in ("epoch", "step", "iter", "loss", "lr")}


@lru_cache(maxsize=2**14)
def split_key(key: str) -> tuple[str | None, str]:
    """The phase that the key names, if any, and the rest of the key under its standard name."""
    phase, name = None, key
    if match := _PREFIX.fullmatch(_GROUP.sub("", key)):
        phase, name = PHASES[match[1].casefold()], match[2]
    elif match := _SUFFIX.fullmatch(key):
        phase, name = PHASES[match[2].casefold()], match[1]
    return phase, _STANDARD_NAMES.get(name.lower().replace(" ", "_"), "type" if name == "_type" else name)
