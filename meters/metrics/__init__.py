"""What a meter computes from `preds` and `labels`. Specs are frozen and hold no state."""

from meters.metrics._binary import Binary
from meters.metrics._frame_map import FrameMAP
from meters.metrics._mean_ap import MeanAP
from meters.metrics._multi_head import MultiHead
from meters.metrics._multi_view import MultiView
from meters.metrics._top_k import TopK

__all__ = ["Binary", "FrameMAP", "MeanAP", "MultiHead", "MultiView", "TopK"]
