"""Finds the dicts on one line, among logger prefixes, ANSI codes and whatever else a job prints."""

import re
from typing import Any, NamedTuple

from meters.logs._decode.literals import TooDeep, UnreadableDict, read_dict
from meters.logs._files.lines import decode_line

_DICT_START = re.compile(r"""\{\s{0,8}["']""")
_TAG = re.compile(r"""json_stats:\s{0,8}(?:\{\s{0,8}(?:["']|$)|$)""")
_TYPE = re.compile(r"""["']_type["']\s{0,8}:\s{0,8}["']([^"']{0,40})(["']?)""")
_RECORD_TYPE = re.compile("(?i)(train|val|test|loader|run)_")
_TRAINING_KEY = re.compile(
    r"""["'](?:(?:cur_)?(?:epoch|iter)|iteration|(?:total_|train_)?loss|top1_err)["']\s{0,8}:\s{0,8}["']?[0-9]"""
)
_MAX_FAILURES = 64


class FoundDict(NamedTuple):
    data: dict[str, Any]
    text: str  # The dict as written.
    tagged: bool  # The dict follows `json_stats:`.
    alone: bool  # No other text precedes the dict on its line.


def may_hold_a_dict(text: bytes) -> bool:
    """Or a part of one."""
    return b"{" in text or b"json_stats" in text or b"_type" in text


def scan(line: bytes) -> tuple[list[FoundDict], str | None]:
    """The line's dicts, and a reason if some part looks like a record but can't be read."""
    if not may_hold_a_dict(line):
        return [], None
    text = decode_line(line).rstrip()
    found, unread, reason = [], [], None
    at = read_to = failures = rescanned = 0
    # A complete record may follow a truncated one, so retry at each later brace. The limits keep this linear.
    while (
        (opening := _DICT_START.search(text, at))
        and failures < _MAX_FAILURES
        and rescanned < len(text) + 2**16
    ):
        start = opening.start()
        try:
            data, at = read_dict(text, start)
        except TooDeep as error:
            reason = str(error)
            break
        except UnreadableDict as error:
            reason, at = reason or str(error), start + 1
            failures, rescanned = failures + 1, rescanned + error.reached - start
            continue
        tagged = text[max(start - 20, 0) : start].rstrip().endswith("json_stats:")
        if (
            failures
            and not tagged
            and "_type" not in data
            and text[max(start - 3, 0) : start].rstrip().endswith(":")
        ):
            continue  # A value inside the dict that failed.
        alone = not text[max(start - 4, 0) : start].strip(" \t\r\ufeff").rpartition("}")[2]
        found.append(FoundDict(data, text[start:at], tagged, alone))
        unread.append(text[read_to:start] + "…")
        read_to = at
    rest = "".join(unread) + text[read_to:]
    if not _looks_like_a_record(rest):
        return found, None
    return found, reason or (
        "is cut off" if "{" in rest else "is only a part of a record; write each on one line"
    )


def _looks_like_a_record(text: str) -> bool:
    if kind := _TYPE.search(text):
        return not kind[2] or bool(_RECORD_TYPE.match(kind[1]))
    return bool(
        text.startswith('{"')
        or _TAG.search(text)
        or (_DICT_START.search(text) and _TRAINING_KEY.search(text))
    )
