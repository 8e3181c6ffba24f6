"""The rules for time and memory: slowdowns, a slow loader or rank, and leaks. Start with `rules.py`."""
