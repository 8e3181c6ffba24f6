"""The report: one HTML page about some runs, which needs no network and no Python. Start with `page.py`."""
