"""Parses dicts and numbers in text, as lenient JSON or as Python's `repr`. Nothing is ever evaluated."""

import ast
import json
import math
import re
import warnings
from typing import Any

import orjson

DEPTH_LIMIT = 64
_WINDOW = 2**13


class TooDeep(ValueError):
    def __init__(self) -> None:
        super().__init__(f"is nested deeper than the limit of {DEPTH_LIMIT}")


class UnreadableDict(ValueError):
    def __init__(self, reason: str, reached: int) -> None:
        super().__init__(reason)
        self.reached = reached


_DECODER = json.JSONDecoder(strict=False)
NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[-+]?(?i:nan|inf(?:inity)?)\b"
_NUMBER_PATTERN = re.compile(NUMBER)
_TOKEN = re.compile(
    rf"""\s*(?:
        (?P<mark>[][{{}}(),:])
      | (?P<text>"[^"\\]*(?:\\.[^"\\]*){{0,10000}}"|'[^'\\]*(?:\\.[^'\\]*){{0,10000}}')
      | (?P<number>{NUMBER})
      | (?P<word>True|False|None|true|false|null)
      # How NumPy and torch print one number: np.float32(0.5), tensor(0.5, device='cuda:0').
      | (?:tensor|array|(?:np|numpy)\.\w{{1,12}})\(\[?(?P<wrapped>{NUMBER})\]?(?:,[^()]{{0,200}})?\)
    )""",
    re.VERBOSE,
)
_AS_JSON = {"(": "[", ")": "]", "True": "true", "False": "false", "None": "null"}


def read_dict(text: str, start: int) -> tuple[dict[str, Any], int]:
    """The dict that opens at `start`, and where it ends. Top-level NaNs stay; nested ones become None."""
    # Most dicts are strict JSON and end their line. One with few brackets can't be too deep.
    is_short = len(text) - start <= _WINDOW and text.endswith("}")
    if is_short and text.count("{", start) + text.count("[", start) <= DEPTH_LIMIT:
        try:
            return orjson.loads(text[start:]), len(text)
        except ValueError:
            pass
    data, end = parse_dict(text, start)
    return {
        to_strict_json(key): x if type(x) is float else to_strict_json(x, 2) for key, x in data.items()
    }, end


def parse_dict(text: str, start: int) -> tuple[dict[str, Any], int]:
    """The same, but with all NaNs, and whatever else strict JSON can't hold."""
    # A JSONDecodeError scans all the text before it, so far into a line only a window is parsed.
    offset = start if start > _WINDOW else 0
    try:
        data, end = _DECODER.raw_decode(text[start : start + _WINDOW] if offset else text, start - offset)
        end += offset
    except RecursionError:
        raise TooDeep from None
    except ValueError:
        as_json, end = _repr_to_json(text, start)
        try:
            data = _DECODER.decode(as_json)
        except ValueError:
            raise UnreadableDict("is neither JSON nor a Python dict", end) from None
    return data, end


def to_strict_json(value: Any, depth: int = 1) -> Any:
    """`value` as data that strict JSON can hold."""
    if isinstance(value, dict | list):
        if depth > DEPTH_LIMIT:
            raise TooDeep
        if isinstance(value, list):
            return [to_strict_json(item, depth + 1) for item in value]
        return {to_strict_json(key): to_strict_json(item, depth + 1) for key, item in value.items()}
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if type(value) is int and not -(2**63) <= value < 2**64:
        return float(value) if abs(value) < 1e308 else None
    return None if type(value) is float and not math.isfinite(value) else value


def read_number(text: str) -> int | float:
    """Raises a ValueError if `text` is not a number."""
    if not _NUMBER_PATTERN.fullmatch(text):
        raise ValueError(text)
    return int(text) if len(text) < 19 and text.lstrip("+-").isdigit() else float(text)


def _repr_to_json(text: str, start: int) -> tuple[str, int]:
    parts: list[str] = []
    depth, at = 0, start
    while token := _TOKEN.match(text, at):
        kind, at = str(token.lastgroup), token.end()
        part = _AS_JSON.get(token[kind], token[kind])
        if kind == "text":
            part = json.dumps(_unquoted(part, at))
        elif kind in ("number", "wrapped"):
            part = json.dumps(read_number(part))
        elif part == ":" and not parts[-1].startswith('"'):
            parts[-1] = f'"{parts[-1]}"'  # Python's keys may be numbers.
        elif part in ("{", "["):
            depth += 1
            if depth > DEPTH_LIMIT:
                raise TooDeep
        elif part in ("}", "]"):
            depth -= 1
            if parts[-1] == ",":
                parts.pop()
        parts.append(part)
        if not depth:
            return " ".join(parts), at
    rest = text[at : at + 40].strip()
    if "}" not in text[at : at + 4096]:
        raise UnreadableDict("is cut off", at)
    raise UnreadableDict(f"is neither JSON nor a Python dict from {rest[:20]!r} on", at)


def _unquoted(literal: str, at: int) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # About escapes such as those of a Windows path.
            return str(ast.literal_eval(literal))  # One string literal, as the token's pattern ensures.
    except (SyntaxError, ValueError):
        raise UnreadableDict("has a string with a broken escape", at) from None


def number_or_text(text: str) -> int | float | str:
    try:
        number = float(text)
    except ValueError:
        return text
    if "_" in text or not text.isascii():  # Python reads these, but `2024_01` is a name.
        return text
    return int(text) if "." not in text and len(text) < 19 and text.lstrip("+-").isdigit() else number
