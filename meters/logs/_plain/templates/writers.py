"""Tools whose lines break the general rule, each as a few aliases.

An alias respells a shape so that the rule reads it. It must keep the shape's numbers, and their order.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

from meters.logs._plain.lines.numerals import BAR
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.templates.fields import JOINER

Alias = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]


@dataclass(frozen=True, eq=False)
class Writer:
    name: str
    marker: str = ""  # A regular expression found in a shape that only this tool prints.
    aliases: Sequence[Alias] = ()
    renames: Mapping[str, str] = field(default_factory=dict)
    keeps_case: bool = False
    first_epoch: int | None = None
    step_offset: int = 0
    epoch_summary: str | None = None  # Found in the shapes that sum up an epoch, though they have a step.
    has_run_eta: bool = False  # Its `eta` is the whole run's, and not the epoch's.
    derives_step: bool = False  # Its JSON has a step, and its text only the epoch and iteration.
    ends_val_with_means: bool = False  # A pass's result is the running mean of its last batch.


def _aliases(*pairs: tuple[str, str | Callable[[re.Match[str]], str]]) -> list[Alias]:
    return [(re.compile(pattern), replacement) for pattern, replacement in pairs]


_DETECTRON_NAMES = {"time": "dt", "data_time": "dt_data", "memory": "gpu_mem", "max_mem": "gpu_mem"}
_LOSS_VALUE = re.compile(r"""(?i)loss(?!.?weight)[\w ]{0,24}[ :=,|"'(\[]{1,4}0""")
_VAL_LINE = re.compile(r"(?i)\W*(?:val|test|eval|dev)")
_POSITION_VALUE = re.compile(r"(?i)(?:epoch|step|iter(?:ation)?)\W{0,4}0")
_MEBIBYTES = (r"\bmemory:0", "memory:0MiB")

GENERAL = Writer("plain text")
# In a file that names no train loss, these are it. Elsewhere a `cost` is more often a time.
_OTHER_LOSSES = _aliases(
    (
        r"(?i)(?<![a-z])(?<!time.)(?<!batch.)(?:xent|cross.?entropy|nll|cost)(?=[ :=]{1,3}0(?! ?m?s|:| min))",
        "loss",
    ),
    (r"\b[lL]_(?=\w{1,24}[:=]0)", "loss_"),  # BasicSR's `l_pix`.
    (r"\b([GD]_\w{1,24})(?=:0)", r"\1_loss"),  # pix2pix's `G_GAN`.
)
# Likewise in a file that names no epoch and no step.
_OTHER_POSITIONS = _aliases((r"(?i)\bround\b", "epoch"), (r"(?i)\bepisode\b", "step"))
DETECTRON2 = Writer(
    "Detectron2",
    r"^eta:.{0,24} iter:0 total_loss:",
    renames=_DETECTRON_NAMES,
    keeps_case=True,
    step_offset=1,
    has_run_eta=True,
)
WRITERS = (
    Writer(
        "Keras",
        rf"^0/0 (?:{BAR} ?-?|-) ?(?:ETA:|0s\b).{{0,60}}- \w+:0",
        _aliases((r"^0/0 ?-(?=0s)", f"0/0 {BAR} "), (r"ETA:", "")),  # With `verbose=2` it draws no bar.
        keeps_case=True,
        first_epoch=1,
    ),
    Writer(
        "Megatron-LM",
        r"iteration 0/0 \| consumed samples:",
        _aliases(
            (r"^validation loss at (iteration 0) on (\w+) set", r"final \1 \2"),
            (r"^validation loss at the end of training", "final"),
            (r"^validation loss at", "validation"),
            (r"lm loss PPL", "ppl"),
            (r"number of (\w+) iterations", r"\1_iterations"),
            (r"elapsed time per iteration", "dt"),
            (r"\biteration 0/0", "global step 0/0"),
        ),
    ),
    Writer(
        "timm",
        r"^Train:0 \[0/0 \(0%\)\] Loss:",
        _aliases(
            (r"^Train:0 \[0/0 \(0%\)\]", "Train epoch 0 batch 0/0 (0%)"),
            (r"Time:0s,0/s \(0s,0/s\)", "dt:0s samples_per_sec:0 (0,0)"),
            (r"^Test \(EMA\)", "EMA Test"),
        ),
        renames={"data": "dt_data", "acc@0": "top0"},
        first_epoch=0,
        ends_val_with_means=True,
    ),
    Writer("torchtitan", r"^step:0 loss:0 .{0,40}memory:0GiB\(0%\)", renames={"memory": "gpu_reserved"}),
    Writer(
        "llm.c",
        r"^s:0 trl:0",
        _aliases(
            (r"^s:", "step:"), ("trl:", "loss:"), ("tel:", "val_loss:"), ("eval:", "val_hellaswag_acc:")
        ),
        renames={"norm": "grad_norm"},
    ),
    Writer(
        "MMEngine",
        r"^(?:Epoch|Iter)\((?:train|val|test)\) (?:\[0\])?\[0/0\]",
        _aliases(
            _MEBIBYTES,
            (r"^Iter\((val|test)\)", r"\1"),
            (r"(?<=\w) (?=\.0:|\(\w\):)", JOINER),  # As in `coco/AP .5` and `coco/AP (M)`.
        ),
        renames=_DETECTRON_NAMES,
        keeps_case=True,
        first_epoch=1,
        has_run_eta=True,
        derives_step=True,
    ),
    Writer(
        "MMCV",
        r"^(?:Epoch \[0\]|Iter )\[0/0\] lr\w*:.{0,200}eta:|^(?:Epoch|Iter)\(val\) (?:\[0\]){1,2} \w",
        _aliases(
            _MEBIBYTES,
            # The last number of a val line's heading is the val set's length.
            (r"^Epoch\((val|test)\) \[0\]\[0\]", r"\1 Epoch 0 | 0 |"),
            (r"^Iter\((val|test)\) \[0\]", r"\1 | 0 |"),
            (r"\w+_copypaste:", "|"),
        ),
        renames=_DETECTRON_NAMES,
        keeps_case=True,
        first_epoch=1,
        has_run_eta=True,
    ),
    DETECTRON2,
    Writer(
        "Stable-Baselines3",
        r"^total_timesteps \|0 \|",
        # Only the losses come below the step in its table.
        _aliases(
            (r"^total_timesteps \|", "global step "), (r"^(\w*loss) \|", r"train \1:"), (r"^\w+ \|", "|")
        ),
    ),
    Writer(
        "fairseq",
        r"""epoch"?[: ]{1,2}"?0.{0,2000}[ "_]num_updates"?[ =:]{1,2}"?0""",
        _aliases(
            (r"^train(?:_inner)? \| ", ""),
            (r'"(?:train|valid|test|dev)\w{0,20}?_num_updates"', '"num_updates"'),
            (r'"update":0', "|0|"),
            (r"valid on '(test)\w*' subset", r"\1"),
        ),
        renames={"gnorm": "grad_norm"},
        keeps_case=True,
        first_epoch=1,
        epoch_summary=r'"train_loss"|epoch 0 \| loss',
    ),
)


def detect_writer(shapes: Sequence[Shape]) -> Writer:
    for writer in WRITERS:
        marker = re.compile(writer.marker)
        if any(marker.search(shape.text) for shape in shapes):
            return writer
    repeated = [shape.text for shape in shapes if shape.count > 1]
    return _general(
        any(_LOSS_VALUE.search(text) and not _VAL_LINE.match(text) for text in repeated),
        any(map(_POSITION_VALUE.search, repeated)),
    )


@cache  # Templates are cached by their writer.
def _general(names_a_loss: bool, names_a_position: bool) -> Writer:
    aliases = [*(() if names_a_loss else _OTHER_LOSSES), *(() if names_a_position else _OTHER_POSITIONS)]
    return Writer(GENERAL.name, aliases=aliases)
