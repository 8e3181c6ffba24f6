"""Decodes a JSON object of equally long lists, such as Keras' `history.history`: a row for each epoch."""

import re
from collections.abc import Sequence

from meters.logs._decode.batch import Batch, to_batches
from meters.logs._decode.item import Item, OnProblem
from meters.logs._decode.literals import NUMBER, TooDeep, UnreadableDict, parse_dict, to_strict_json
from meters.logs._files.lines import decode_line
from meters.logs._keys import POSITION_KEYS, split_key

_START = re.compile(r"""(?:[ \t]*(?:#|//|```).*\n){0,20}\s*(?=\{\s*["'])""")  # Comments may come first.
_LOSSES = re.compile(rf"""(?i)loss[\w/. -]{{0,40}}["']\s*:\s*\[\s*(?:"?(?:{NUMBER})|null|np\.|tensor)""")
# A second object, or a single loss.
_ROWS = re.compile(r"""\n\{|["'](?:train_)?loss["']\s*:\s*-?[0-9]""")


def holds_lists(lines: Sequence[bytes]) -> bool:
    """Whether a file begins as one object with a list of losses, and not as rows that have such a list."""
    text = decode_line(b"\n".join(lines))
    start = _START.match(text)
    return bool(start and _LOSSES.search(text) and not _ROWS.search(text, start.end()))


def read_lists(lines: Sequence[bytes], on_problem: OnProblem) -> list[Batch]:
    """A row's line is its place in the lists."""
    text = decode_line(b"\n".join(lines))
    start = _START.match(text)
    try:
        data = parse_dict(text[start.end() if start else 0 :], 0)[0]
        lists = {
            to_strict_json(key): [x if type(x) is float else to_strict_json(x, 2) for x in values]
            for key, values in data.items()
            if type(values) is list and values and not isinstance(values[0], dict | list)
        }
    except (UnreadableDict, TooDeep) as error:
        on_problem(1, str(error))
        return []
    if not any("loss" in key.lower() for key in lists):  # It lies deeper, as in a file of results.
        return []
    if len(set(map(len, lists.values()))) != 1:
        lengths = ", ".join(f"{key} {len(values):,}" for key, values in list(lists.items())[:8])
        on_problem(1, f"has lists of different lengths ({lengths}), so no value's epoch is known")
        return []
    lists = {"epoch" if key == "epochs" else key: values for key, values in lists.items()}
    has_position = any(split_key(key)[1] in POSITION_KEYS for key in lists)
    rows = enumerate((dict(zip(lists, row, strict=True)) for row in zip(*lists.values(), strict=True)), 1)
    return to_batches((at, Item(at, row if has_position else {"epoch": at} | row)) for at, row in rows)
