"""Where a run was resumed, or begun again. Start with `rule.py`."""
