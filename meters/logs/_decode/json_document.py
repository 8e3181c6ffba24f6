"""Decodes a multi-line JSON document: an array of rows, or a Transformers state with a `log_history`."""

import re
from collections.abc import Iterator, Sequence

from meters.logs._decode.item import Item, OnProblem
from meters.logs._decode.literals import NUMBER, TooDeep, UnreadableDict, read_dict, read_number
from meters.logs._decode.text import TextDecoder
from meters.logs._files.lines import decode_line

_START = re.compile(rb'\s*(?:\[\s*\{\s*"|\{\s*"(?:.(?!\n\{))*?(?<!\\)"log_history"\s*:\s*\[)', re.DOTALL)
_ARRAY = re.compile(r'\s*\[|.*?"log_history"\s*:\s*\[', re.DOTALL)
_NEXT = re.compile(r"[\s,]*")
_ROW = re.compile(r"(?<=,)\s{0,40}(?=\{)")
_TOTAL = re.compile(rf'"(best_metric|global_step|max_steps|num_train_epochs)"\s*:\s*"?({NUMBER})')
_CONTROL_FLAG = re.compile(r'"(should_training_stop|should_save)"\s*:\s*(true|false)')
_MAX_FAILURES = 64


class JsonDocumentDecoder(TextDecoder):
    """Parses row by row, so that each row has a line number and a damaged one doesn't lose the others."""

    def __init__(self, on_problem: OnProblem) -> None:
        super().__init__(on_problem)
        self._lines: list[bytes] = []

    def items(self, first: int, lines: list[bytes]) -> Iterator[Item]:
        self._lines += lines
        return iter(())

    def finish(self) -> Iterator[Item]:
        text, self._lines = decode_line(b"\n".join(self._lines)), []
        if not (array := _ARRAY.match(text)):
            return
        at, counted, line, failures = array.end(), 0, 1, 0
        while failures < _MAX_FAILURES:
            at = _NEXT.match(text, at).end()  # type: ignore[union-attr]
            line, counted = line + text.count("\n", counted, at), at
            if text.startswith("]", at):
                break
            try:
                if not text.startswith("{", at):
                    raise UnreadableDict("is not a JSON object" if at < len(text) else "is cut off", at)
                data, at = read_dict(text, at)
                yield Item(line, data)
            except (UnreadableDict, TooDeep) as error:
                self._on_problem(line, str(error))
                failures += 1
                if not (following := _ROW.search(text, at + 1)):
                    break
                at = following.end()
        else:
            self._on_problem(
                line, f"is the last of {_MAX_FAILURES} damaged rows; the rest of the file isn't read"
            )
        if "log_history" in array[0]:
            outside = array[0] + text[at:]
            totals = {key: read_number(number) for key, number in _TOTAL.findall(outside)}
            flags = {key: value == "true" for key, value in _CONTROL_FLAG.findall(outside)}
            yield Item(line, totals | flags | {"log_history": True})


def is_document(lines: Sequence[bytes]) -> bool:
    return bool(_START.match(b"\n".join(lines[:200])[: 2**16]))
