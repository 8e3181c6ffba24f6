"""Records through `logging`."""

import logging

from meters.schemas import Record


class Logger:
    """Logs `json_stats: {"_type":"train_iter",...}` at level INFO, as PySlowFast does.

    `logger` is a logger or its name; by default the one called `meters`.
    """

    def __init__(self, logger: logging.Logger | str | None = None) -> None:
        if logger is None or isinstance(logger, str):
            logger = logging.getLogger("meters" if logger is None else logger)
        if not callable(getattr(logger, "info", None)):
            raise TypeError(f"logger must be a logging.Logger or its name, not {logger!r}")
        self._logger = logger

    def __call__(self, record: Record) -> None:
        self._logger.info(f"json_stats: {record.to_json()}")
