"""Reads lines that somebody printed: `reader` by one general rule, and `patterns` by the user's own.

`guess` runs the rule's stages: `lines`, `templates`, then `columns` and `positions` in turns, and `results`.
"""
