"""Detectron2's results, whose task, names and numbers are on three lines."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from meters.logs._plain.columns.series import Series
from meters.logs._plain.lines.shapes import Shape
from meters.logs._plain.templates.template import Template

_TASK = re.compile(r"copypaste: Task: (\w+)")
_NUMBERS = re.compile(r"copypaste:0(?:,0)*")
_NAMES = re.compile(r"copypaste: ([A-Za-z][\w,@-]*)$")


def results(shapes: Sequence[Shape]) -> Iterator[Series]:
    """Under the names of its `metrics.json`, such as `bbox/AP50`."""
    tasks = [(match[1], shape) for shape in shapes if (match := _TASK.fullmatch(shape.text))]
    headers = [(match[1].split(","), shape) for shape in shapes if (match := _NAMES.search(shape.example))]
    for index, shape in enumerate(shapes):
        if not _NUMBERS.fullmatch(shape.text):
            continue
        rows = shape.rows
        for task, task_shape in tasks:
            for keys, header in headers:
                own = np.isin(rows.order - 2, task_shape.rows.order) & np.isin(
                    rows.order - 1, header.rows.order
                )
                if own.any() and len(keys) == rows.numbers.shape[1]:
                    values = {
                        f"{task}/{key}": column for key, column in zip(keys, rows.numbers.T, strict=True)
                    }
                    indices = np.full(len(own), index)
                    yield Series(Template(), "val", rows.order, rows.lines, indices, {}, values, {}).take(own)
