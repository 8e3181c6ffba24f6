"""What a meter computes from `preds` and `labels`. Specs are frozen and hold no state."""

from meters.metrics._top_k import TopK

__all__ = ["TopK"]
