"""Finds the epoch and the other counters in a shape."""

import re
from typing import Literal, NamedTuple

from meters.logs._plain.lines.numerals import BAR
from meters.logs._plain.templates.names import PHASE_OF_WORD

# Whether a `step` or a `batch` counts over the run or within an epoch is decided later, by its values.
CounterWord = Literal["epoch", "global", "step", "batch", "unnamed", "samples", "bar"]

_WORDS: dict[CounterWord, str] = {
    "epoch": r"epochs?|epoche|epo|ep|(?<![^\s\[(])e(?=[ :]?0)",
    "global": r"(?:global|glob|total|num)[ _]?(?:step|iter(?:ation)?)s?|num_updates|g_?step",
    "step": r"(?:iteration |train_?)?steps?|iter(?:ation)?s?|itr|(?<![^\s\[(])it|updates?",
    "batch": r"(?:mini-?)?batch(?:es)?",
}
_NAMED = re.compile(
    r"(?i)(?<![\w/@.])(?<!^0-)(?:(?:cur|current)[ _]|train_)?(?:"
    + "|".join(f"(?P<{word}>{spellings})" for word, spellings in _WORDS.items())
    + r""")(?:[ _](?:is|idx|index|id|no\.?|num|number))?["']?[ :=#\[(_-]{0,4}["']?"""
    r"(?P<count>0)(?:(?:[\])]? ?(?:/|of|out of) ?\[?| ?\|(?=0\]))(?P<total>0))?"
    r"(?![\w%]|:0:|/0| m?s\b(?![:=]))[\])]?"
)
_NUMBER_FIRST = re.compile(
    r"(?i)(?:^|(?<=[|\[(,:])|(?<=after ))(?P<count>0)(?:/(?P<total>0)|-?th|st|nd|rd)?[ -]?"
    r"(?:(?P<epoch>epochs?)|(?P<batch>batch(?:es)?)|(?P<step>steps?|iter(?:ation)?s?))\b(?! ?[:=]? ?0)"
)
# These make the word a setting or a unit: `best epoch 3`, `time per step: 0.2`.
_OTHER_MEANING = re.compile(
    r"(?i)\b(?:best|per|number of|loss of|num|total|max"
    r"|warmup|next|last|since|from|every|skipped|nan|remaining) $"
)
_UNNAMED_EPOCH = re.compile(
    r"\[(?P<count>0)(?:/(?P<total>0))?\],? ?(?=[\[(]0/0)"  # [3/90][100/391]
    r"|^\[(?P<first>0),(?=0\])"  # [3, 2000]
)
_FRACTION = re.compile(r"(?<![\w/.])(?P<count>0) ?/(?P<total>0)(?![\w/])(?P<percent> ?\(0%\))?")
_INDEX = re.compile(r"(?<=¦)(?: ?\[)?(?P<count>0)\]")  # The second number of `[3][100]` or `[3, 2000]`.
_AFTER_PHASE = re.compile(
    r"(?i)(?:(?<=^train )|(?<=^test )|(?<=^val ))(?P<count>0)(?=[,:] ?[a-z])"
)  # `Train 3, loss:`
_LAST_WORD = re.compile(r"([^\W\d]*)([0%]?)[ :=]*([\[(]?)$")
_TQDM = re.compile(
    rf"(?:0%)?{BAR} ?(?P<count>0)k?(?:/(?P<total>0)k?)?"
    r"(?: ?\[(?:[0:]+(?:<[0:?]+)?, ?)?[0?] ?\w*/\w+)?"  # The time and the rate.
)
_COUNT_BEFORE_BAR = re.compile(rf"0/0 ?{BAR}")
_TAKEN = "¦"


class Counter(NamedTuple):
    word: CounterWord
    slot: int
    total_slot: int | None


def take_counters(shape: str) -> tuple[list[Counter], str]:
    """The first counter of each word, and the shape with all counters blanked out, at the same length."""
    counters: dict[CounterWord, Counter] = {}
    text, spellings = shape, set[str]()

    def take(match: re.Match[str], word: CounterWord | None) -> None:
        nonlocal text
        total = match.start("total") if match.groupdict().get("total") else None
        slot = shape.count("0", 0, match.start("first" if match.groupdict().get("first") else "count"))
        spellings.add(match[word].lower()[:2] if word == "step" else "")
        if word == "step" and {"it", "st"} <= spellings:
            word = "batch"  # The inner one of `iteration 3 step 20`.
        if word:
            counters.setdefault(word, Counter(word, slot, None if total is None else slot + 1))
        text = text[: match.start()] + _TAKEN * len(match[0]) + text[match.end() :]

    if not _COUNT_BEFORE_BAR.search(text) and (bar := _TQDM.search(text)):
        take(bar, "bar")
    for pattern in (_NAMED, _NUMBER_FIRST):
        for match in pattern.finditer(text):
            before = text[max(match.start() - 16, 0) : match.start()]
            if not _OTHER_MEANING.search(before):
                take(match, next(word for word in _WORDS if match.groupdict().get(word)))
    if "epoch" not in counters and (epoch := _UNNAMED_EPOCH.search(text)):
        take(epoch, "epoch")
    for match in _FRACTION.finditer(text):
        if _stands_alone(text, match):
            is_bar = BAR in shape and "bar" not in counters
            take(match, "bar" if is_bar else "samples" if match["percent"] else "unnamed")
    if index := _INDEX.search(text) or _AFTER_PHASE.search(text):
        take(index, "unnamed")
    return list(counters.values()), text


def _stands_alone(text: str, fraction: re.Match[str]) -> bool:
    """Whether it is a counter, unlike `correct: 9800/10000` or `98% (9800/10000)`."""
    before = _LAST_WORD.search(text[max(fraction.start() - 24, 0) : fraction.start()])
    word, number, bracket = before.groups() if before else ("", "", "")
    if fraction.start() == 1 and bracket == "(" and _TAKEN in text:
        return False  # A rank, as in `(0/4) Epoch 3`.
    if number:
        return bracket == "["
    return not word or word.lower() in PHASE_OF_WORD or word.lower() == "progress" or bracket == "["
