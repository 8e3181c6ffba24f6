"""Any training log, ours or another tool's, as records, tables, summaries, findings and plots.

The public classes are in this folder. A file passes through the subfolders in this order: `_files`,
`_decode`, `_formats`, `_table`, `_analysis`, `_render`. `_plain` takes the place of the second and third for
plain text. `_read` takes one file as far as `_table`, and `_search` finds the files in a folder.
"""

from meters._health.finding import Finding
from meters._health.monitor import Health
from meters.logs._analysis.summary import Summary
from meters.logs._compare import compare
from meters.logs._files.lines import Problem
from meters.logs._log import Log, read_log
from meters.logs._old_pickles import register_old_names
from meters.logs._runs import Runs, read_runs

__all__ = ["Finding", "Health", "Log", "Problem", "Runs", "Summary", "compare", "read_log", "read_runs"]


register_old_names()
