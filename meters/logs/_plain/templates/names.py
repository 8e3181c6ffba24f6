"""Turns the words before a number into a name, and tells what kind of name it is."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from meters.logs._keys import PHASES

# `dev` is val, unless the file has a val set too.
_OTHER_SPELLINGS = {
    "train": "trained trn tr trainset",
    "val": "validate validated validating evaluate evaluated evaluating evaluation vali vld va valset",
    "test": "tested testing tst te testset",
    "dev": "dev",
}
PHASE_OF_WORD = PHASES | {word: phase for phase, words in _OTHER_SPELLINGS.items() for word in words.split()}

BARE = "bare_score"  # The name, until more is known, of a value that has only a phase: `val: 0.62`.

_FILLER = re.compile(
    r"(?i)the|an|o[fn]|is|was|are|for|at|in|with|and|after|this|over|set|dataset|phase|end|ended|done|finished"
    r"|completed?|results?|summary|stats|metrics"
)
_MOST_PARTS = 16
_PARTS = re.compile(r"([_/.-])")
_CAMEL_CASE = re.compile(
    r"^([Tt]rain|[Vv]alid|[Vv]al|[Tt]est|[Ee]val|[Aa]vg|[Tt]otal)(?=[A-Z][a-z]|loss|acc)"
)
_MEAN = r"(?:avg|ave|average|averaged|mean|running|batch|minibatch|mini-batch|epoch|step|iter|cur|current|lm)"
_MAIN_LOSS = re.compile(
    rf"(?i)(?:(?:{_MEAN}|total|tot|overall)[_/-])*loss(?:es)?(?:[_/](?:{_MEAN}|value|total))*"
)
_LOSS = re.compile(r"(?i)loss(?!y|less|.?(?:scal|weight|coef|lambda|factor|ratio|type|fn|func))")
_SCORE = re.compile(
    r"(?i)acc(?!um|el|ess|ept|ount)|prec(?!om|e)|recall|iou(?!s)|dice|bleu|rouge|cider|meteor|psnr|ssim|lpips|ppl"
    r"|perplex|score|auc|auroc|ndcg|top[_-]?[0-9]|jaccard|kappa|pearson|spearman|reward|metric|(?<![a-z])"
    r"(?:f[0-9]|f-?measure|m?ap|ar|err|error|[wce]er|mae|mape|r?mse|r[@^]?[0-9]+|mrr|hits?|hr|fid|nll|bpc|bpb|em|dsc|mcc|pck)"
    r"(?![a-z])"
)
# A best so far, or a setting.
_NO_MEASUREMENT = re.compile(
    r"(?i)(?<![a-z])(?:best|lowest|highest|min|max|prev|previous|thr|thresh|threshold|weights?|ratio|size|split|freq"
    r"|interval|every|decay|patience|frac|fraction|num|lambda|coeff?)(?![a-z])"
)
_UPKEEP = re.compile(
    r"(?i)time|elapsed|duration|took|speed|mem|grad|(?<![a-z])(?:lr|eta|dt|data)(?![a-z])|/s"
)
_STANDARD = {"learning_rate": "lr", "learningrate": "lr", "lr": "lr", "loss": "loss", "eta": "eta"}
_STANDARD |= {"grad_norm": "grad_norm", "gradnorm": "grad_norm", "gradient_norm": "grad_norm"}


class Name(NamedTuple):
    phase: str | None
    text: str  # Empty if the words only name a phase.


def name_of(words: Sequence[str], *, keeps_case: bool = False) -> Name:
    """`["Valid", "Acc"]` is val's `acc`."""
    phase, kept = None, list[str]()
    for word in words:
        word_phase, rest = _split_phase(word)
        phase = phase or word_phase
        is_filler = _FILLER.fullmatch(rest)
        if rest and not is_filler and not (phase and rest == "data" and word is words[-1] and kept):
            kept.append(rest if keeps_case else _lower_initials(rest))
    text = "_".join(kept)
    return Name(phase, _STANDARD.get(text.lower(), text))


def phase_in(words: Sequence[str]) -> str | None:
    """The last phase that is named in words that are no value's name."""
    phases = [PHASE_OF_WORD[word.lower()] for word in words if word.lower() in PHASE_OF_WORD]
    return phases[-1] if phases else None


def _split_phase(word: str) -> tuple[str | None, str]:
    parts = _PARTS.split(_CAMEL_CASE.sub(r"\1_", word))
    if phase := PHASE_OF_WORD.get(parts[0].lower()):
        return phase, "".join(parts[2:])
    for index in range(2, min(len(parts), _MOST_PARTS), 2):
        phase = PHASE_OF_WORD.get(parts[index].lower())
        rest = "".join(parts[: index - 1] + parts[index + 1 :])
        if phase and (is_loss(rest) or is_score(rest)):  # So that `p_val` is no val's `p`.
            return phase, rest
    return None, "".join(parts)


def _lower_initials(word: str) -> str:
    """`Box_Loss` is `box_loss`, but `ROUGE_L` and `bbox_mAP` stay."""
    parts = _PARTS.split(word)
    return "".join(
        part.lower() if part[1:] == part[1:].lower() and (len(part) > 1 or len(parts) == 1) else part
        for part in parts
    )


def is_main_loss(name: str) -> bool:
    return len(name) < 80 and bool(_MAIN_LOSS.fullmatch(name))


def is_loss(name: str) -> bool:
    return bool(_LOSS.search(name)) and not _NO_MEASUREMENT.search(name)


def is_score(name: str) -> bool:
    return bool(_SCORE.search(name)) and not _NO_MEASUREMENT.search(name) and not is_upkeep(name)


def is_measure(name: str) -> bool:
    return is_loss(name) or is_score(name)


def may_be_result(phase: str | None, name: str) -> bool:
    """Whatever is called val's may be a score, as `val_dsc` is."""
    return phase not in (None, "train") and not is_upkeep(name) and not _NO_MEASUREMENT.search(name)


def is_upkeep(name: str) -> bool:
    """Whether it is about the loop and not the model: a time, the memory or the learning rate."""
    return bool(_UPKEEP.search(name)) and not _LOSS.search(name)
