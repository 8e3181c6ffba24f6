"""Works out, once for a shape, what each of its numbers is."""

import re
from functools import lru_cache
from typing import NamedTuple

from meters.logs._keys import POSITION_KEYS
from meters.logs._plain.lines.numerals import BAR
from meters.logs._plain.templates import names
from meters.logs._plain.templates.counters import Counter, take_counters
from meters.logs._plain.templates.fields import Field, read_fields
from meters.logs._plain.templates.spellings import RESPELLINGS
from meters.logs._plain.templates.writers import Writer

# A warning goes on where a line wasn't ended.
_RUN_ON = re.compile(r"(?<![\w./-])[\w./-]{1,300}\.py:0: \w{0,40}Warning|Traceback \(most|\bWARNING\b")
_LEADING_NUMBER = re.compile(r"0: ?(?!0:)|0 \[")
_RANK = re.compile(r"(?i)(?:global_|local_)?rank")
# Before the first value, these say that the line reports on another line's values.
_ECHO = re.compile(
    r"(?i)best|final|improv|decreas|increas|saving|saved|checkpoint|ckpt|early|stopp|reduc|restor|resum|loaded"
    r"|loading|lowest|highest|previous"
)
_COMPARISON = re.compile(r"(?i)improve|(?:de|in)creased|0 ?-+> ?0|better than")
_NAME_LAST = re.compile(r"(?i)^\W*0 (?:avg )?(?:loss|acc\w*)\b|0%? (?:avg )?(?:loss|acc\w*)\W*$")
_VAL_INITIAL = re.compile(r"v(?:[_-]|(?=loss|acc))(.+)")
_NEED_UNITS = ("eta", "gpu_mem", "gpu_reserved")  # Our records hold these with a unit.
_MOST_OTHER_WORDS = 12
_MOST_HEADING_WORDS = 8


class Template(NamedTuple):
    counters: tuple[Counter, ...] = ()
    fields: tuple[Field, ...] = ()
    phase: str | None = None  # As the opening words say.
    opening: tuple[str, ...] = ()
    leading: bool = False  # The first number stands alone, as `3: `. It is srun's rank, or a step.
    is_bar: bool = False
    is_heading: bool = False  # It measures nothing, but may say where the lines below it are, or whose.
    why_unread: str | None = None


@lru_cache(maxsize=2**12)
def read_template(shape: str, writer: Writer) -> Template:
    for pattern, replacement in (*writer.aliases, *RESPELLINGS):
        shape = pattern.sub(replacement, shape)
    if warning := _RUN_ON.search(shape, 1):
        shape = shape[: warning.start()]
    counters, text = take_counters(shape)
    leading = _LEADING_NUMBER.match(text)
    fields, opening, other_words = read_fields(shape, text, keeps_case=writer.keeps_case)
    if (
        names.phase_in(opening) == "val"
        and fields
        and all(field.phase in ("val", "test") for field in fields)
    ):
        fields = _as_one_set(fields)
    if len(other_words) == 1 and not any(field.phase for field in fields):  # As in `loss=0.5 (val)`.
        label = (
            names.phase_in(other_words)
            if re.search(rf"[(\[]{re.escape(other_words[0])}[)\]]$", shape)
            else None
        )
        fields = [field._replace(phase=label) for field in fields]
    fields = _with_final_names(_with_initials_as_phases(fields), writer, is_bar=BAR in shape)
    phase = names.phase_in(opening) or (fields[0].phase if fields else None)
    template = Template(tuple(counters), tuple(fields), phase, tuple(opening), bool(leading), BAR in shape)

    measures = [field for field in fields if names.is_measure(field.name) or _is_named_as_val(field, shape)]
    is_echo = any(map(_ECHO.search, [*opening, *(field.name for field in [*fields[:1], *measures[:1]])]))
    if not measures:
        is_heading = not is_echo and len(opening) + len(other_words) <= _MOST_HEADING_WORDS
        reason = "it names no loss and no score"
        if is_heading and counters:
            reason += ", so it can only say where the lines near it are"
        return template._replace(is_heading=is_heading, why_unread=reason)
    if is_echo or (len(measures) == 1 and not counters and _COMPARISON.search(shape)):
        return template._replace(why_unread="it reports on the values of other lines")
    is_remark = counters and len(opening) <= 1  # The words follow a line that starts as a log's does.
    if len(opening) + len(other_words) > _MOST_OTHER_WORDS and not is_remark:
        return template._replace(why_unread="it is mostly prose")
    if "@[ IoU=" in shape:
        return template._replace(why_unread="it is a row of pycocotools' table, which doesn't name its task")
    if _NAME_LAST.search(text):
        return template._replace(why_unread="its names seem to follow their numbers")
    return template


def _is_named_as_val(field: Field, shape: str) -> bool:
    """Not so the numbers in `Evaluating 500 samples` or `Test set size: 100`."""
    is_named = re.search(
        rf"(?i)(?:val|valid|validation|eval|test|dev)[_/ ]{re.escape(field.name)} ?[:=] ?0", shape
    )
    return bool(is_named) and not field.has_unit and names.may_be_result(field.phase, field.name)


def _as_one_set(fields: list[Field]) -> list[Field]:
    """In `eval: acc 0.9, test_loss 0.5` both words mean the same set, as no name comes twice."""
    val = {field.name for field in fields if field.phase == "val"}
    is_one_set = val.isdisjoint(field.name for field in fields if field.phase == "test")
    return (
        [field._replace(phase="val") for field in fields]
        if is_one_set and fields[0].phase == "val"
        else fields
    )


def _with_initials_as_phases(fields: list[Field]) -> list[Field]:
    """`v_loss` may be a value loss. It is val's beside `t_loss`, or where several names are so paired."""
    own = {field.name for field in fields}
    stems = {name: match[1] for name in own if (match := _VAL_INITIAL.fullmatch(name))}
    trains = {f"t{mark}{stem}": stem for stem in stems.values() for mark in ("", "_", "-")}
    if own.isdisjoint(trains) and len(own.intersection(stems.values())) < 2:
        return fields
    return [
        field._replace(phase="val", name=stems[field.name])
        if field.name in stems
        else field._replace(phase=field.phase or "train", name=trains.get(field.name, field.name))
        for field in fields
    ]


def _with_final_names(fields: list[Field], writer: Writer, *, is_bar: bool) -> list[Field]:
    has_train = any(field.phase in (None, "train") and names.is_measure(field.name) for field in fields)
    renames = dict(writer.renames)
    if any(field.name in ("time", "batch_time") and field.mean_slot is not None for field in fields):
        renames |= {"time": "dt", "batch_time": "dt", "data": "dt_data", "data_time": "dt_data"}
    result = []
    for field in fields:
        name = "rank" if _RANK.fullmatch(field.name) else renames.get(field.name, field.name)
        if name == names.BARE and (field.has_unit or not _is_named_twice(field, fields)):
            continue  # As in `Training 500 steps`.
        if name in POSITION_KEYS:
            name += "_time" if field.has_unit else "_as_printed"
        elif name in _NEED_UNITS and not field.has_unit:
            name += "_as_printed"
        # After `val_loss`, the learning rate and the epoch's time are still train's.
        is_trains = has_train and names.is_upkeep(name) and not _is_named_twice(field, fields)
        result.append(field._replace(name=name, phase=fields[0].phase if is_trains else field.phase))
    for phase in {field.phase for field in result}:
        own = [index for index, field in enumerate(result) if field.phase == phase]
        losses = [index for index in own if names.is_main_loss(result[index].name)]
        # A bar's last state stands for the epoch, and Lightning's has `loss_step` and `loss_epoch`.
        losses.sort(key=lambda index: is_bar and "step" in result[index].name)
        if losses and all(result[index].name != "loss" for index in losses):
            result[losses[0]] = result[losses[0]]._replace(name="loss")
    return result


def _is_named_twice(field: Field, fields: list[Field]) -> bool:
    return sum(other.name == field.name for other in fields) > 1
