"""Any training log, ours or another tool's, as records, tables, a summary, plots and comparisons."""

from meters.logs._compare import compare
from meters.logs._log import Log, read_log
from meters.logs._source import Problem
from meters.logs._summary import Summary

__all__ = ["Log", "Problem", "Summary", "compare", "read_log"]
