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
    r"|top_?[15]|dice|iou|f1|auc|map|psnr|bleu|wer"
)
_OF_A_SAMPLE = re.compile(
    r"(?i)(?:(?:y|true|gold|model|generated|predicted|input|target)_)?"
    r"(?:prompt|completion|generation|response|question|answer|reference|hypothesis|text|input|output"
    r"|label|target|pred|prediction|prob|logit|true|image|img|file|filename|id|idx)s?(?:_(?:id|ids|name|path))?"
    r"|(?:sample|example|item)_(?:id|idx|index)"
)
_MIN_SPACES_IN_PROSE = 3

Row = dict[str, Any]


def names_a_position(name: str) -> bool:
    return bool(_POSITION.search(name))


def is_log_table(rows: Sequence[Row]) -> bool:
    """Samples show two of three signs: they have no metric, they describe an input, they share a position.

    A log may show one: its metric has a rare name, it quotes a generation, or it counts only epochs.
    """
    keys = {key for row in rows for key in row}
    if keys & {"_type", "log_history"} or any(_holds_a_history(row) for row in rows[:1]):
        return True
    rows = list(map(_flat, rows))
    counted = [row for row in rows if any(_is_number(x) for key, x in row.items() if _POSITION.search(key))]
    if not counted:  # A loss with no position is read, so that it is reported.
        has_loss = any("loss" in key and _is_number(x) for row in rows for key, x in row.items())
        return has_loss and not _describe_inputs(rows)
    has_metric = any(_METRIC.search(key) and _is_number(x) for row in counted for key, x in row.items())
    return (not has_metric) + _describe_inputs(counted) + _share_positions(counted) < 2


def _holds_a_history(row: Row) -> bool:
    """As Keras' `history.history` does."""
    return len(row) > 0 and all(isinstance(x, list) for x in row.values()) and any(map(_METRIC.search, row))


def _flat(row: Row) -> Row:
    inner = {
        f"{key}/{name}": x for key, part in row.items() if isinstance(part, dict) for name, x in part.items()
    }
    return row | inner


def _describe_inputs(rows: Sequence[Row]) -> bool:
    def describes(key: str, value: Any) -> bool:
        is_prose = isinstance(value, str) and value.count(" ") >= _MIN_SPACES_IN_PROSE
        return is_prose or bool(_OF_A_SAMPLE.fullmatch(key))

    # A constant, such as a run's id or a note, describes no sample.
    described = [tuple(str(x) for key, x in row.items() if describes(key, x)) for row in rows]
    return sum(map(bool, described)) > len(rows) / 2 and (len(set(described)) > 1 or len(rows) == 1)


def _share_positions(rows: Sequence[Row]) -> bool:
    keys = [
        key for key in {key for row in rows for key in row} if _POSITION.search(key) or _SERIES.fullmatch(key)
    ]
    return len({tuple(str(row.get(key)) for key in keys) for row in rows}) <= len(rows) / 2


def _is_number(value: Any) -> bool:
    """Also as a spreadsheet or a trainer writes one: `0,5`, `81%` or `3/90`."""
    if isinstance(value, str):
        return value[:1].isdigit() or not isinstance(number_or_text(value), str)
    return isinstance(value, int | float)
