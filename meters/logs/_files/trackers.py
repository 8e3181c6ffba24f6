"""Where W&B and MLflow keep their runs. A run in a database has the path `mlflow.db/<id or name>`."""

import os
import re

from meters.logs._files.sqlite import query

MLFLOW_DATABASE = "mlflow.db"

_WANDB_RUN_FOLDER = re.compile(r"(?:offline-)?(?:dry)?run-[0-9]{8}_[0-9]{6}-.+")
_WANDB_DEBUG_LOG = re.compile(r"debug(?:-(?:internal|core|cli\..*))?\.log")
_META_FIELD = re.compile(r"^(\w+): '?(.*?)'?$", re.MULTILINE)
_SMALLEST_PAGE = 512  # SQLite's.
_ACTIVE_RUNS = """
    SELECT run_uuid FROM runs JOIN experiments USING (experiment_id)
    WHERE runs.lifecycle_stage = 'active' AND experiments.lifecycle_stage = 'active'
    ORDER BY start_time, run_uuid
"""


def is_wandb_file(path: str) -> bool:
    return path.endswith(".wandb")


def is_wandb_debug_log(path: str) -> bool:
    """The client's own diagnostics. They quote the config, and tracebacks that the run has survived."""
    *folders, name = path.split(os.sep)
    return bool(_WANDB_DEBUG_LOG.fullmatch(name)) and (
        folders[-1:] == ["wandb"] or wandb_run_folder(path) is not None
    )


def wandb_run_folder(path: str) -> str | None:
    """The folder of the W&B run that this file belongs to, as `run-*.wandb` and `files/output.log` do."""
    parent = os.path.dirname(os.path.abspath(path))
    folders = (parent, os.path.dirname(parent))
    return next((each for each in folders if _WANDB_RUN_FOLDER.fullmatch(os.path.basename(each))), None)


def mlflow_meta(folder: str) -> dict[str, str] | None:
    """The one-line fields of an MLflow run's `meta.yaml`. None if the folder is no run's."""
    try:
        with open(os.path.join(folder, "meta.yaml"), encoding="utf-8", errors="replace") as file:
            fields = dict(_META_FIELD.findall(file.read(2**16)))
    except OSError:
        return None
    return fields if "lifecycle_stage" in fields and fields.keys() & {"run_id", "run_uuid"} else None


def is_mlflow_database(path: str) -> bool:
    if not os.path.isfile(path) or not (size := os.path.getsize(path)):
        return False
    if os.path.basename(path) == MLFLOW_DATABASE:
        return True  # Also if it is damaged, so that the damage is reported.
    try:
        tables = [] if size % _SMALLEST_PAGE else query(path, "SELECT name FROM sqlite_master")
    except OSError:
        return False
    return {("runs",), ("experiments",), ("metrics",), ("params",)} <= set(tables)


def runs_in_database(path: str) -> list[str]:
    """The paths of the runs that aren't deleted, oldest first."""
    return [os.path.join(path, run_id) for (run_id,) in query(path, _ACTIVE_RUNS)]


def database_and_run(path: str) -> tuple[str, str] | None:
    """Splits the path of a run in a database. A run's name may have slashes."""
    database = path
    while not os.path.lexists(database) and database != os.path.dirname(database):
        database = os.path.dirname(database)
    return (database, path[len(database) + 1 :]) if is_mlflow_database(database) else None


def project_folder(path: str) -> str | None:
    """For a run in a tracker's store, the folder in which that store lies."""
    path = os.path.abspath(path)
    if folder := wandb_run_folder(path):
        return os.path.dirname(os.path.dirname(folder))
    if mlflow_meta(path):
        return os.path.normpath(os.path.join(path, "..", "..", ".."))  # mlruns/<experiment>/<run>
    return os.path.dirname(found[0]) if (found := database_and_run(path)) else None
