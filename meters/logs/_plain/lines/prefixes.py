"""Finds the prefix that a launcher or a logger put before a message, in a line's skeleton."""

import re
from typing import NamedTuple

_LAUNCHER = re.compile(
    r" *(?:\[(?:rank|default) ?0\]:? ?"  # torch and torchrun
    r"|\[0,0\]<std(?:out|err)>:"  # mpirun
    r"|\(\w+ pid=0[^)]{0,40}\) "  # Ray, which gives no rank
    # srun. With no other prefix after it, this may be a step: see `Template.leading`.
    r"|0: (?= ?\[?(?:(?i:rank|gpu)|0[-/:]0[-/:]0|[IWE]0 )|.{0,80}(?:INFO|DEBUG|WARNING)))"
)
_RANK = re.compile(
    r"(?i)(?:[\[(|] ?|\b)(?:global_|local_)?(?:rank|gpu|worker|process|proc)"
    r"[ :=_]{0,2}0(?:/0)?(?![\w.]| ?[MG]i?B)[\])]?"
)
_DATE_AND_TIME = re.compile(r"0[-/.]0[-/.]0[ T_,-]{1,3}0:0:0(?P<millis>,0)?(?P<zone>Z\b| UTC\b|[-+]0:0)?")
_LEVEL = re.compile(r"(?<![A-Za-z])(?:INFO|DEBUG|WARNING|WARN|CRITICAL|NOTICE|SUCCESS)(?![A-Za-z])|\[info\]")
_MESSAGE_WORD = re.compile(r"(?i)(?:loss|epoch|step|iter|acc)[a-z]{0,6} ?[ :=\[(] {0,12}\[?0")
_DAY = r"(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),? "
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_DATE = rf"(?:{_DAY})?(?:0[-/.]0(?:[-/.]0)?|{_MONTH}[ -]+0(?:[ ,-]+0)?|0[ -]{_MONTH}[ -]0|[IWE]0|0)"
_ZONE = r"Z\b| (?:UTC|GMT|CES?T|[ECMP][SD]T|[BIJK]ST)\b"
_TIME = rf"(?:{_DATE}[ T_,-]{{1,3}})?0:0:0(?:[,:]0)?(?: ?[AP]M)?(?:{_ZONE}|[-+]0(?::0)?)?"
_SOURCE = r"[\w./<>-]{1,80}\.(?:py|cc|cpp)(?:[:, ]{1,2}(?:line[: ]{1,2})?0|\[line: ?0\]|\(0\))?"
_PIECE = re.compile(
    r"[\s|:,>*=#~\]-]+"
    rf"|\[{_TIME}[^][]{{0,60}}\]"
    rf"|[\[(]?{_TIME}(?: +0(?=[ \]:]))?[\])]?"  # glog adds a thread's ID.
    r"|[\[(]?0[-/]0[-/]0(?:[ _-]0[-:]0(?:-0)?)?[\])]?"
    rf"|[\[(]?{_SOURCE}[\])]?"
    r"|__main__"
    r"|[\w.]{1,80}:[\w<>]{1,60}:0(?= +-)"  # Loguru's module, function and line.
)
_LOGGER_NAME = re.compile(r":[\w.]{1,80}:(?! ?0)")  # As in `INFO:root:`.
_SPLIT_LOGGER = re.compile(r"(?i)\[(val|valid|validation|eval|dev|test)\]")
_LONGEST_PREFIX = 240


class Prefix(NamedTuple):
    """A slot is a number's index among those of its line."""

    label: str  # `valid: ` for a logger that is named after a split, and otherwise empty.
    message: str
    slots: int  # How many numbers the prefix has.
    rank_slot: int | None
    date_slot: int | None  # The year. The month, day, hour, minute and second follow.
    has_millis: bool
    zone_sign: int | None  # 0 for UTC. Otherwise the offset's hours and minutes follow the time.


def split_prefix(skeleton: str) -> Prefix:
    end, rank_slot = 0, None
    while end < _LONGEST_PREFIX and (launcher := _LAUNCHER.match(skeleton, end)):
        end = launcher.end()
        if "pid=" not in launcher[0]:
            rank_slot = skeleton.count("0", 0, end) - 1
    level = _LEVEL.search(skeleton, end, _LONGEST_PREFIX)
    if level and not _MESSAGE_WORD.search(skeleton, end, level.start()):
        end = level.end()
        end = logger.end() if (logger := _LOGGER_NAME.match(skeleton, end)) else end
    while end < _LONGEST_PREFIX and (piece := _PIECE.match(skeleton, end) or _RANK.match(skeleton, end)):
        end = piece.end()
    prefix, message = skeleton[:end], skeleton[end:]

    # A launcher may number only the nodes, so the script's own word stands.
    ranks = list(_RANK.finditer(prefix))
    ranks = [each for each in ranks if "rank" in each[0].lower()] or (ranks if rank_slot is None else [])
    if ranks:
        rank_slot = prefix.count("0", 0, ranks[-1].start())
    logger = _SPLIT_LOGGER.search(prefix)
    label = f"{logger[1]}: " if logger else ""
    date = _DATE_AND_TIME.search(prefix)
    if date is None:
        return Prefix(label, message, prefix.count("0"), rank_slot, None, False, None)
    sign = {"+": 1, "-": -1}.get(date["zone"][0], 0) if date["zone"] else None
    date_slot = prefix.count("0", 0, date.start())
    return Prefix(label, message, prefix.count("0"), rank_slot, date_slot, bool(date["millis"]), sign)
