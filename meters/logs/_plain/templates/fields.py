"""Finds a shape's values: each is some words, and then a number."""

import re
from typing import NamedTuple

from meters.logs._plain.templates import names
from meters.logs._plain.templates.quantities import UNITS, read_quantity

JOINER = "\N{WORD JOINER}"  # A space inside a name that a writer's alias keeps.

_LETTERS = (
    r"(?:@0:0(?=[:= ]+0)|@\[?0:0\]"  # A range of thresholds, as in `mAP@0.5:0.95`.
    rf"|[\w@{JOINER}]|\^(?=0)|[-/.+](?=[^\W\d]|0[\w@:= ])|(?<={JOINER})(?:\(\w+\)|\.))"
)
_TOKEN = re.compile(
    rf"(?P<word>[^\W\d]{_LETTERS}*)(?:\.(?= [^\W\d])(?<=[Vv]al\.|[Aa]vg\.|[Aa]cc\.))?"
    r"""(?: ?[(\[](?P<note>[^][()0]{1,24})[)\]](?=["']? ?[:=]? ?0))?"""
    r"|(?P<number>0)|(?P<space> (?! ))|.",
    re.DOTALL,
)
_LINK = re.compile(
    r"""\.?["']? ?(?:[:=]{1,2}|[-=]+>|(?P<weak>[-,]))? ?["']?\+?"""
    r"(?:(?:tf\.Tensor|tensor|array|np\.float0)\(\[?|[\[(](?=0,?[\])])|(?<=[:=])\((?=0\)))?(?=0)"
)
_WRAPPER_END = re.compile(r"\]?(?:, ?(?:device|grad_fn|dtype|shape)=(?:\(\)|[^,()]{1,40})){1,3}\)")
_RUNNING_MEAN = re.compile(r" ?\((?:avg[:=]? ?)?0[^\W\d]{0,3}%?\)")
_LONGEST_NAME = 5  # Words.


class Field(NamedTuple):
    phase: str | None  # As its own name or the words before it on its line say.
    name: str  # With a `0` for each number in it, as in `top0`.
    name_slots: tuple[int, ...]
    terms: tuple[tuple[int, float], ...]  # The value is the sum of these slots, each times its factor.
    has_unit: bool
    mean_slot: int | None  # Of the running mean in `0.5 (0.6)`.


class Fields(NamedTuple):
    fields: list[Field]
    opening: list[str]  # The words before the first value that aren't its name.
    other_words: list[str]  # Such words after it.


class _FieldReader:
    def __init__(self, shape: str, text: str, keeps_case: bool) -> None:
        self._shape, self._text, self._keeps_case = shape, text, keeps_case
        self.found = Fields([], [], [])
        self._words: list[re.Match[str]] = []
        self._phase: str | None = None  # Stays until another is named: `Val Loss: 0.4 Acc: 0.9`.
        self._is_phase_a_prefix = False  # It came from a name such as `val_loss`.
        self._subject = ""  # For `Loss: train 0.5, val 0.6`.

    def read(self) -> Fields:
        at = 0
        while token := _TOKEN.match(self._text, at):
            at = token.end()
            if token["word"]:
                self._words.append(token)
                link = _LINK.match(self._text, at)
                if link and (not link["weak"] or names.is_measure(token["word"])):
                    at = self._read_value(link.end())
            elif token["number"]:
                self._end_words()
                at = read_quantity(self._text, token.start(), "").end
            elif not token["space"]:
                self._end_words()
        self._end_words()
        return self.found

    def _end_words(self, keep: int = 0) -> None:
        """The words so far, but for the last `keep`, are no name."""
        count = len(self._words) - keep
        words, self._words = [token["word"] for token in self._words[:count]], self._words[count:]
        (self.found.other_words if self.found.fields else self.found.opening).extend(words)
        if phase := names.phase_in(words):
            self._phase, self._is_phase_a_prefix = phase, False
        if words and names.is_measure(subject := names.name_of(words[-2:]).text) and "0" not in subject:
            self._subject = subject

    def _read_value(self, start: int) -> int:
        self._end_words(keep=min(len(self._words), _LONGEST_NAME))
        tokens, self._words = self._words, []
        words, note = [token["word"] for token in tokens], tokens[-1]["note"]
        if note and note not in UNITS:
            words += re.findall(r"[\w/]+", note)
        phase, name = names.name_of(words, keeps_case=self._keeps_case)
        quantity = read_quantity(self._text, start, name)
        phase, name = self._in_context(phase, name, is_prefix=names.phase_in(words) is None)
        mean = _RUNNING_MEAN.match(self._text, quantity.end)
        name_slots = tuple(
            self._slot(at) for token in tokens for at in range(*token.span("word")) if self._text[at] == "0"
        )
        if name and quantity.terms and len(name_slots) == name.count("0"):
            scale = UNITS[note] if note in UNITS and not quantity.has_unit else 1.0
            terms = tuple((self._slot(at), factor * scale) for at, factor in quantity.terms)
            mean_slot = self._slot(mean.start()) if mean else None
            has_unit = quantity.has_unit or note in UNITS
            self.found.fields.append(
                Field(phase, name.replace(JOINER, " "), name_slots, terms, has_unit, mean_slot)
            )
        after = mean or _WRAPPER_END.match(self._text, quantity.end)
        return after.end() if after else quantity.end

    def _in_context(self, phase: str | None, name: str, *, is_prefix: bool) -> names.Name:
        """Fills in what the words before have said."""
        if not name and phase:
            # In `Loss: 0.5, Train: 0.9, Val: 0.8` the last two are some score.
            self._phase, self._is_phase_a_prefix = phase, True
            return names.Name(phase, self._subject or names.BARE)
        if phase:
            self._phase, self._is_phase_a_prefix = phase, is_prefix
        elif (
            names.is_main_loss(name)
            and self._phase != "train"
            and (self._phase, name) in (field[:2] for field in self.found.fields)
        ):
            self._phase = None  # A second `Loss` after `Val Loss`.
        elif not (self._is_phase_a_prefix and self._phase != "train" and names.is_main_loss(name)):
            phase = self._phase
        self._subject = name if phase == "train" and names.is_measure(name) and "0" not in name else ""
        return names.Name(phase, name)

    def _slot(self, at: int) -> int:
        return self._shape.count("0", 0, at)


def read_fields(shape: str, text: str, *, keeps_case: bool) -> Fields:
    """`text` is `shape` with its counters blanked out."""
    return _FieldReader(shape, text, keeps_case).read()
