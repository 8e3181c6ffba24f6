"""Tells a log's rows from a table of samples, such as a data set, predictions or generations."""

import re
from collections.abc import Sequence
from typing import Any

from meters.logs._decode.literals import number_or_text

_POSITION = re.compile(r"(?i)epoch|step|iter|update|batch")
# With the position, these tell one row of a log from the others.
_SERIES = re.compile(r"(?i)phase|split|mode|stage|rank|fold|seed|run.*|name|tag|key|metric|event_name")
_METRIC = re.compile(
    r"(?i)loss|acc|err|ppl|perplexity|grad|learning_rate|^lr|^value$|^(?:train|val|eval|test)"
    r"|top_?[15]|dice|iou|f1|auc|map|psnr|bleu|wer|mse|mae|nll|elbo"
)
_OF_A_SAMPLE = re.compile(
    r"(?i)(?:(?:y|true|gold|model|generated|predicted|input|target)_)?"
    r"(?:prompt|completion|generation|response|question|answer|reference|hypothesis|text|input|output"
    r"|label|target|pred|prediction|prob|logit|true|image|img|file|filename|id|idx)s?(?:_(?:id|ids|name|path))?"
    r"|(?:sample|example|item)_(?:id|idx|index)"
)
_MIN_SPACES_IN_PROSE = 3
_TIME_OF_DAY = re.compile(r"[0-9]:[0-9]{2}:[0-9]{2}")

Row = dict[str, Any]


def names_a_position(name: str) -> bool:
    return bool(_POSITION.search(name))


def is_log_table(rows: Sequence[Row], *, is_named_so: bool = False) -> bool:
    """Samples show two of three signs: they have no metric, they describe an input, they share a position.

    A log may show one: its metric has a rare name, it quotes a generation, or it counts only epochs. One that
    is named as a log needs only a position.
    """
    if any("_type" in row or "log_history" in row for row in rows) or any(map(_holds_a_history, rows[:1])):
        return True
    rows = list(map(_flat, rows))
    keys = {key for row in rows for key in row}
    positions, metrics = list(filter(_POSITION.search, keys)), list(filter(_METRIC.search, keys))
    counted = [row for row in rows if any(_is_number(row.get(key)) for key in row.keys() & positions)]
    if not counted:  # A loss with no position is read, so that it is reported.
        has_loss = any("loss" in key and _is_number(x) for row in rows for key, x in row.items())
        return has_loss and not _describe_inputs(rows, keys)
    if is_named_so:
        return True
    has_metric = any(_is_number(row[key]) for row in counted for key in row.keys() & metrics)
    places = [*positions, *filter(_SERIES.fullmatch, keys)]
    share_positions = len({str(list(map(row.get, places))) for row in counted}) <= len(counted) / 2
    if has_metric != share_positions:  # Two signs agree, so the third changes nothing.
        return has_metric
    return not _describe_inputs(counted, keys)


def _holds_a_history(row: Row) -> bool:
    """As Keras' `history.history` does."""
    return len(row) > 0 and all(isinstance(x, list) for x in row.values()) and any(map(_METRIC.search, row))


def _flat(row: Row) -> Row:
    inner = {
        f"{key}/{name}": x for key, part in row.items() if isinstance(part, dict) for name, x in part.items()
    }
    return row | inner


def _describe_inputs(rows: Sequence[Row], keys: set[str]) -> bool:
    names = set(filter(_OF_A_SAMPLE.fullmatch, keys))
    described = [tuple(str(x) for key, x in row.items() if key in names or _is_prose(x)) for row in rows]
    # A constant, such as a run's id or a note, describes no sample.
    return sum(map(bool, described)) > len(rows) / 2 and (len(set(described)) > 1 or len(rows) == 1)


def _is_prose(value: Any) -> bool:
    return (
        isinstance(value, str)
        and value.count(" ") >= _MIN_SPACES_IN_PROSE
        and not _TIME_OF_DAY.search(value[:40])
    )


def _is_number(value: Any) -> bool:
    """Also as a spreadsheet or a trainer writes one: `0,5`, `81%` or `3/90`."""
    if isinstance(value, str):
        return value[:1].isdigit() or not isinstance(number_or_text(value), str)
    return isinstance(value, int | float)
