"""One file for each tool that writes logs. `docs/formats.md` says how to add one."""

import re
from collections.abc import Sequence

from meters.logs._decode.item import Item
from meters.logs._formats.base import Format
from meters.logs._formats.detectron2 import Detectron2, Detectron2Events
from meters.logs._formats.detr import Detr
from meters.logs._formats.generic import CsvRows, JsonLists, JsonRows
from meters.logs._formats.keras import KerasCsv, KerasEvents
from meters.logs._formats.lightning import Lightning
from meters.logs._formats.llama_factory import LlamaFactory
from meters.logs._formats.long_form import LongForm
from meters.logs._formats.meters_csv import MetersCsv
from meters.logs._formats.metric_logger import MetricLogger
from meters.logs._formats.mmcv import MMCV
from meters.logs._formats.mmengine import MMEngine
from meters.logs._formats.ms_swift import MsSwift
from meters.logs._formats.nanogpt import NanoGpt
from meters.logs._formats.pyslowfast import Detectron, MetersRecords, PySlowFast
from meters.logs._formats.stable_baselines import StableBaselines
from meters.logs._formats.tensorboard import MetersEvents, TensorBoardEvents
from meters.logs._formats.timm import Timm
from meters.logs._formats.transformers import Transformers
from meters.logs._formats.ultralytics import Ultralytics, UltralyticsEvents, YoloV5
from meters.logs._formats.wandb import WandBHistory

Formats = Sequence[type[Format]]

# By file type, in order of priority: each list ends with its most general format.
IN_TEXT: Formats = (
    *(MetersRecords, PySlowFast, WandBHistory, LlamaFactory, MsSwift, Transformers, Detectron2, MMCV),
    *(MMEngine, Detectron, MetricLogger, NanoGpt, Detr, StableBaselines, LongForm, JsonRows),
)
IN_TABLES: Formats = (
    MetersCsv,
    YoloV5,
    Ultralytics,
    Timm,
    StableBaselines,
    LongForm,
    Transformers,
    Lightning,
    KerasCsv,
    CsvRows,
)
IN_DOCUMENTS: Formats = (MetersRecords, PySlowFast, WandBHistory, Transformers, LongForm, JsonRows)
IN_LISTS: Formats = (JsonLists,)
IN_EVENTS: Formats = (
    MetersEvents,
    Transformers,
    KerasEvents,
    Lightning,
    UltralyticsEvents,
    Detectron2Events,
    TensorBoardEvents,
)

# Matches each line of plain text that some format reads.
MARKERS = re.compile(b"|".join(each.marker for each in IN_TEXT if each.marker))
MLFLOW = "MLflow"  # Its values are read by the formats of events.
NAMES = ", ".join(
    sorted({MLFLOW, *(each.name for each in (*IN_TEXT, *IN_TABLES, *IN_LISTS, *IN_EVENTS))}, key=str.lower)
)


def detect_format(formats: Formats, sample: Sequence[Item]) -> type[Format] | None:
    """The first format that matches at least 1/20 as many items as the best match does.

    For the formats whose records name their type, one item is enough.
    """
    for each in formats if sample else ():
        count = each.count_matches(sample)
        # Few matches are enough only if no other format has far more.
        is_enough = each in (MetersRecords, PySlowFast) or count >= len(sample) / 20
        if count and (is_enough or all(count >= other.count_matches(sample) / 20 for other in formats)):
            return each
    return None
