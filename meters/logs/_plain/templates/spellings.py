"""Other ways to write what the general rule reads. Each keeps a shape's numbers, and their order."""

import re

from meters.logs._plain.lines.numerals import BAR

_CHINESE = {
    "训练次数": "step",
    "轮次": "epoch",
    "批次": "batch",
    "训练": "train",
    "验证": "val",
    "测试": "test",
    "平均": "avg",
    "损失": "loss",
    "准确率": "accuracy",
    "正确率": "accuracy",
    "学习率": "lr",
    "整体": "",
}

RESPELLINGS = (
    (re.compile(r"(?i)\b(epoch|iter)\((\w+)\)"), r"\2 \1"),
    (re.compile(r"(?i)\b(top) 0(?= ?[:=]| [^\W\d]{3})"), r"\g<1>0"),
    (re.compile(r"(?<=\w) ?@ ?0"), "@0"),
    # tqdm draws no bar if it has no total, or no room.
    (
        re.compile(
            rf"(?<![/{BAR}\w])(?<!{BAR} )(0(?:/0)?)[a-z]{{0,8}} (?=\[0:0(?::0)?[<,][0:?, ]{{1,12}}\w*/\w)"
        ),
        rf" {BAR}\1 ",
    ),
    (re.compile(r"^([\w/]+) \|0 \|$"), r"\1:0"),  # A row of a table with two columns.
    (  # `Loss at step 10: 0.5`
        re.compile(
            r"(?i)\b([a-z][a-z_ ]{0,40}?) (?:at|after|in|for|on|of) (?:the )?(?:end of )?"
            r"((?:epoch|(?:global )?step|iter(?:ation)?|batch) ?#?0(?:/0)?)(?: ?[:=]| is| was) ?(?=0)"
        ),
        r"\2 | \1:",
    ),
    (re.compile(r"(?i)\bcv(?=[_ ](?:loss|acc|batch|info))"), "val"),
    (re.compile(r"(?i)\blr0(?= [a-z]|,|$)"), "lr:0"),
    (re.compile(r"(?i)\b(\w{1,24}) ?\((train)/(\w{3,10})\):? ?0 ?/0"), r"\2 \1:0 \3 \1:0"),
    (re.compile(r"(?i)\b(train)/(val\w{0,7}|test) (\w{1,24}):? ?0 ?/0"), r"\1 \3:0 \2 \3:0"),
    # From PyTorch's tutorials.
    (
        re.compile(r"(?i)\baccuracy of (?:the )?\w+ on (?:the )?0 (\w+) (?:images|samples)"),
        r"| 0 | \1 accuracy",
    ),
    (re.compile("\N{FULLWIDTH COLON} ?"), ":"),
    (re.compile(r"第 ?(0(?:/0)?) ?(?:轮|个?[Ee]poch)"), r" epoch \1 |"),
    (
        re.compile(f" ?({'|'.join(_CHINESE)})[集值]?(?:上的?|的)?为? ?"),
        lambda match: f" {_CHINESE[match[1]]} ",
    ),
    (re.compile(r"(?<=[a-z]) {2,3}(?=loss |accuracy |avg )"), " "),
)
