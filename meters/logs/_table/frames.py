"""Typed columns as pandas and Polars frames."""

from typing import TYPE_CHECKING, Any

import numpy as np
import orjson
import psutil

from meters._errors import require
from meters.logs._table.table import Column

if TYPE_CHECKING:
    from pandas import DataFrame as PandasFrame
    from polars import DataFrame as PolarsFrame


def check_size(rows: int, columns: int) -> None:
    """Raise rather than have the process killed. One record's many keys are columns of all the rows."""
    needed, total = 8 * rows * columns, psutil.virtual_memory().total
    if needed > total / 2:
        raise ValueError(
            f"a table of {rows:,} rows and {columns:,} columns takes {needed / 2**30:,.0f} GiB, over half of "
            "this machine's memory; ask for one record type, such as 'train_iter', or use records()"
        )


def to_pandas(columns: dict[str, Column]) -> "PandasFrame":
    pandas = require("pandas", "notebook")

    def convert(column: Column) -> Any:
        if np.ma.is_masked(column):
            kind = pandas.arrays.BooleanArray if column.dtype == bool else pandas.arrays.IntegerArray
            return kind(np.ma.getdata(column), np.ma.getmaskarray(column).copy())
        return pandas.DatetimeIndex(column, tz="UTC") if column.dtype.kind == "M" else np.ma.getdata(column)

    frame: PandasFrame = pandas.DataFrame({name: convert(each) for name, each in columns.items()}, copy=False)
    return frame


def to_polars(columns: dict[str, Column]) -> "PolarsFrame":
    polars = require("polars", "notebook")

    def convert(column: Column) -> Any:
        if column.dtype == object:
            values = column.tolist()
            if all(value is None or _is_list_of_numbers(value) for value in values):
                floats = [
                    value and [None if item is None else float(item) for item in value] for value in values
                ]
                return polars.Series(floats, dtype=polars.List(polars.Float64))
            return polars.Series([cell_text(value) for value in values], dtype=polars.String)
        series = polars.Series(np.ma.getdata(column), nan_to_null=True)
        if np.ma.is_masked(column):
            return series.scatter(np.flatnonzero(np.ma.getmaskarray(column)), None)
        return series.dt.replace_time_zone("UTC") if column.dtype.kind == "M" else series

    frame: PolarsFrame = polars.DataFrame({name: convert(column) for name, column in columns.items()})
    return frame


def cell_text(value: Any) -> str | None:
    return value if value is None or isinstance(value, str) else orjson.dumps(value).decode()


def _is_list_of_numbers(value: Any) -> bool:
    return type(value) is list and all(item is None or type(item) in (int, float) for item in value)
