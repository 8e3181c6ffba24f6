"""Decodes a JSON object of equally long lists, such as Keras' `history.history`: a row for each epoch."""

import math
import re
from collections.abc import Sequence

import numpy as np

from meters.logs._decode.batch import Batch, typed_column
from meters.logs._decode.item import OnProblem
from meters.logs._decode.literals import NUMBER, TooDeep, UnreadableDict, read_dict
from meters.logs._files.lines import decode_line
from meters.logs._keys import POSITION_KEYS, split_key

_START = re.compile(r"""(?:[ \t]*(?:#|//|```).*\n){0,20}\s*(?=\{\s*["'])""")  # Comments may come first.
_LOSSES = re.compile(rf"""(?i)loss[\w/. -]{{0,40}}["']\s*:\s*\[\s*(?:"?(?:{NUMBER})|null|np\.|tensor)""")
_POSITION = re.compile(r"""["'](?:epoch|step|global_step|iter|iteration)["']\s*:\s*[0-9]|\n\{""")


def holds_lists(lines: Sequence[bytes]) -> bool:
    """Whether a file begins as one object with a list of losses, and not as rows that have such a list."""
    text = decode_line(b"\n".join(lines))
    start = _START.match(text)
    return bool(start and _LOSSES.search(text) and not _POSITION.search(text, start.end()))


def read_lists(lines: Sequence[bytes], on_problem: OnProblem) -> list[Batch]:
    """A row's line is its place in the lists."""
    text = decode_line(b"\n".join(lines))
    start = _START.match(text)
    try:
        data = read_dict(text[start.end() if start else 0 :], 0)[0]
    except (UnreadableDict, TooDeep) as error:
        on_problem(1, str(error))
        return []
    lists = {key: x for key, x in data.items() if type(x) is list and x and not isinstance(x[0], dict | list)}
    if not any("loss" in key.lower() for key in lists):  # It lies deeper, as in a file of results.
        return []
    if len(set(map(len, lists.values()))) != 1:
        lengths = ", ".join(f"{key} {len(values):,}" for key, values in list(lists.items())[:8])
        on_problem(1, f"has lists of different lengths ({lengths}), so no value's epoch is known")
        return []
    # JSON has no NaN, so in a list of numbers a null stands for one.
    columns = {key: typed_column([math.nan if x is None else x for x in each]) for key, each in lists.items()}
    places = np.arange(1, len(next(iter(columns.values()))) + 1)
    columns = {"epoch" if key == "epochs" else key: column for key, column in columns.items()}
    has_position = any(split_key(key)[1] in POSITION_KEYS for key in columns)
    return [Batch(places, places, columns if has_position else {"epoch": places} | columns)]
