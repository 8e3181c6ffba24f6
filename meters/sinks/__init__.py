"""Where records go. A sink is any callable that takes a record."""

from meters.sinks._alerts import Alerts
from meters.sinks._console import Console
from meters.sinks._json_lines import JsonLines
from meters.sinks._logger import Logger
from meters.sinks._mlflow import MLflow
from meters.sinks._tensorboard import TensorBoard
from meters.sinks._wandb import WandB

__all__ = ["Alerts", "Console", "JsonLines", "Logger", "MLflow", "TensorBoard", "WandB"]
