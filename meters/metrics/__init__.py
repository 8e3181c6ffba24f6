"""What a meter computes from `preds` and `labels`. A metric holds no totals, so meters can share one."""

from meters.metrics._binary import Binary
from meters.metrics._frame_map import FrameMAP
from meters.metrics._mean_ap import MeanAP
from meters.metrics._metric import Metric
from meters.metrics._multi_head import MultiHead
from meters.metrics._multi_view import MultiView
from meters.metrics._per_class import PerClass
from meters.metrics._regression import Regression
from meters.metrics._score import Score
from meters.metrics._top_k import TopK
from meters.metrics._torch_metric import TorchMetric

__all__ = [
    "Binary",
    "FrameMAP",
    "MeanAP",
    "Metric",
    "MultiHead",
    "MultiView",
    "PerClass",
    "Regression",
    "Score",
    "TopK",
    "TorchMetric",
]
