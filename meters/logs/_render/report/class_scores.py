"""A run's per-class scores and confusion matrices: of each val set's best pass, and of its last test."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from meters._display import display_text
from meters.logs._analysis.best import val_sets
from meters.logs._analysis.contents import Contents
from meters.logs._render.report.packing import ArrayPack
from meters.logs._table.table import Column, Table
from meters.schemas._base import RecordDict

# Such as `f1/cat`, but not `f1/macro`.
CLASS_SCORE = re.compile(r"(precision|recall|f1|iou)/(?!(?:macro|micro|weighted|mean)$)(.+)", re.DOTALL)


def class_scores(run: Contents, pack: ArrayPack) -> list[dict[str, Any]]:
    found = []
    for label, record in _passes(run):
        scores: dict[str, dict[str, float]] = {}
        for key, value in record.items():
            if match := CLASS_SCORE.fullmatch(key):
                scores.setdefault(match[1], {})[match[2]] = value if type(value) in (int, float) else np.nan
        classes = list(dict.fromkeys(name for each in scores.values() for name in each))
        if not (described := _matrix(record.get("confusion"), classes, pack)) and not scores:
            continue
        columns = [
            {"name": score, "values": pack.add(np.array([values.get(name, np.nan) for name in classes]))}
            for score, values in scores.items()
        ]
        found.append(
            {
                "label": label,
                "classes": list(map(display_text, classes)),
                "scores": columns,
                "matrix": described,
            }
        )
    return found


def _passes(run: Contents) -> Iterator[tuple[str, RecordDict]]:
    best_rows = {best.name: best.row for best in run.bests}
    for kind in ("val_epoch", "test_epoch"):
        table = run.table(kind)
        is_ranked = kind == "val_epoch" or "val_epoch" not in run.store.counts
        for name, rows in val_sets(table, run.restarts.current[table.order]).items():
            best = best_rows.get(name) if is_ranked and len(rows) > 1 else None
            row = int(rows[-1]) if best is None else best
            which = "" if len(rows) == 1 else ", last pass" if best is None else ", best pass"
            label = f"{kind.partition('_')[0]} {display_text(name or '')}".strip() + which
            yield label + _position(table, row) * (len(rows) > 1), table.record_at(row)


def _position(table: Table, row: int) -> str:
    known = ((unit, x) for unit, x in table.numbers_at(row, ("epoch", "step")).items() if np.isfinite(x))
    return next((f" ({unit} {x:,.0f})" for unit, x in known), "")


def _matrix(cells: object, classes: list[str], pack: ArrayPack) -> dict[str, Any] | None:
    """Only the cells above 0, since with many classes nearly all are 0. None unless it is square."""
    try:
        counts: Column = np.array(cells, float)
    except (TypeError, ValueError, OverflowError):
        return None
    if counts.ndim != 2 or len(counts) != len(counts.T) or not (np.isfinite(counts) & (counts >= 0)).all():
        return None
    names = classes if len(classes) == len(counts) else range(len(counts))
    filled = np.flatnonzero(counts)
    return {
        "classes": list(map(display_text, names)),
        "cells": pack.add(filled),
        "counts": pack.add(counts.ravel()[filled]),
    }
