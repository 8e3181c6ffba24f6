"""In MLflow's file store a name is a path, so `train/epoch` leaves no room for `train/epoch/loss`."""

from collections.abc import Iterable
from urllib.parse import urlparse

from meters.schemas._patterns import PATH_CLASH_MARK


def is_file_store(uri: str) -> bool:
    scheme = urlparse(uri).scheme
    return scheme == "file" or len(scheme) == 1 or (not scheme and uri != "databricks")  # 1: a drive letter.


class StoredPaths:
    """A run's metrics, or its parameters."""

    def __init__(self, stored: Iterable[str]) -> None:
        self._is_file: dict[str, bool] = {}  # For each name, and each folder of one.
        self._paths: dict[str, str] = {}
        for name in stored:
            self.path_for(name)

    def path_for(self, name: str) -> str:
        """The name, with a mark on any part that would have to be both a file and a folder."""
        if name not in self._paths:
            parts, path = name.split("/"), ""
            for number, part in enumerate(parts, 1):
                path, is_file = f"{path}/{part}" if path else part, number == len(parts)
                while self._is_file.setdefault(path, is_file) != is_file:
                    path += PATH_CLASH_MARK
            self._paths[name] = path
        return self._paths[name]
