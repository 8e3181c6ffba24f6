"""Which TensorBoard event files make up one run."""

import os
import re
from collections.abc import Iterator

from meters.logs._keys import PHASES

# Keras, and torch's add_scalars, write each phase to a folder of its own.
_PHASE_FOLDER = re.compile(rf"(?i)(?:(.+)_)?({'|'.join(PHASES)})")


def event_files(folder: str) -> Iterator[tuple[str, str | None]]:
    """The run's event files, each with the phase that its subfolder names, if any."""
    entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
    has_own = any(is_event_name(entry.name) for entry in entries)
    for entry in entries:
        if is_event_name(entry.name) and os.path.isfile(entry):
            yield entry.path, None
        elif (phase := _phase_of(entry.name, has_own)) and os.path.isdir(entry):
            yield from (
                (os.path.join(entry.path, name), phase)
                for name in sorted(filter(is_event_name, os.listdir(entry)))
            )


def _phase_of(folder: str, is_below_events: bool) -> str | None:
    """`add_scalars` makes folders such as `iou_val`. With no event file beside it, that is a run's name."""
    match = _PHASE_FOLDER.fullmatch(folder)
    return match[2] if match and (is_below_events or not match[1]) else None


def is_event_name(name: str) -> bool:
    return "tfevents" in name and not name.endswith(".profile-empty")
