import ast
import shutil
import subprocess
import sys

import pytest

from meters._errors import require
from tests import generated
from tests.support import DATA, ROOT, python

MAY_IMPORT = {
    "schemas": set(),
    "_runtime": set(),
    "_health": {"schemas", "_display"},
    "sinks": {"schemas", "_display", "_health"},
    "logs": {"schemas", "_display", "_health"},
    "metrics": {"schemas", "_runtime"},
    "_meter": {"schemas", "_runtime", "sinks", "metrics"},
    "integrations": {"_runtime", "sinks", "_meter", "integrations"},
}

PLAIN_NUMBERS = """
import importlib.resources, importlib.util, meters
assert importlib.util.find_spec("torch") is None
assert importlib.resources.files("meters").joinpath("py.typed").is_file()
meter = meters.TrainMeter(sinks=())
for loss in meter.track([1.0, 2.0]):
    meter.update_stats(loss=loss, preds=[[0, 1], [0, 1]], labels=[0, 1])
record = meter.log_epoch_stats()
print(record.loss, record.top1_err)
"""


def test_generated_files_have_not_drifted():
    stale = [
        path.name for path, text in generated.files().items() if not path.exists() or path.read_text() != text
    ]
    assert not stale, "run `make schemas`; a signature may grow, but never change or go"


def test_a_meter_loads_no_heavy_library():
    code = "from meters import *; import sys; TrainMeter(sinks=()).peek(); print(*sys.modules)"
    assert not {"torch", "pandas", "polars", "matplotlib", "plotly", "rich", "wandb", "mlflow"} & set(
        python("-c", code).stdout.split()
    )


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_run_one_way(package):
    nodes = [
        node
        for path in (ROOT / "meters" / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
    ]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom)]
    used = {module.split(".")[1] for module in modules if module.startswith("meters.")}
    assert used <= MAY_IMPORT[package] | {package, "_errors"}


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"meters\[notebook\]"):
        require("pandas", "notebook")


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_meters_plain_numbers_without_torch(tmp_path, source):
    def run(*command, cwd=tmp_path):
        done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stderr
        return done.stdout

    copy = tmp_path / "copy"
    shutil.copytree(ROOT / "meters", copy / "meters", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, copy)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, copy)
        [target] = tmp_path.glob("*.whl")
    else:
        identity = [
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@example.invalid",
            "-c",
            "commit.gpgsign=false",
        ]
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Copy"]):
            run("git", *command, cwd=copy)
        target = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "env")
    clean = tmp_path / "env" / "bin" / "python"
    run(sys.executable, "-m", "pip", "--python", clean, "install", "--no-compile", target)
    assert run(clean, "-I", "-c", PLAIN_NUMBERS) == "1.5 50.0\n"
    command = clean.with_name("meters")
    for arguments in (
        ["summary", DATA / "format_1.jsonl"],
        ["validate", DATA / "format_1.jsonl"],
        ["schema"],
    ):
        assert run(command, *arguments)
