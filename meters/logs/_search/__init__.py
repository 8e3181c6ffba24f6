"""Finds the runs in folders and stores, and loads them. Start with `load.py`."""
