"""The rules for a loss: divergence, spikes, NaNs and overfitting. Start with `rules.py`."""
