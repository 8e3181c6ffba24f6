"""Runs a file through the stages from bytes to records. Start with `reader.py`."""
