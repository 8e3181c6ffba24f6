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
    "logs": {"schemas", "_display", "_health", "_config"},
    "metrics": {"schemas", "_runtime"},
    "_meter": {"schemas", "_runtime", "sinks", "metrics", "_health", "_config", "_masking"},
    "integrations": {"schemas", "_runtime", "sinks", "metrics", "_meter", "integrations", "_config"},
}

# Within these packages, a file or folder may import only those in earlier rows.
LAYERS = {
    "_meter": [
        ["containers"],
        ["settings"],
        ["keys", "checkpoint"],
        ["timing", "totals"],
        ["loop"],
        ["inputs", "callback_api"],
        ["device_queue", "records"],
        ["lifecycle"],
        ["engine"],
        ["meter"],
        ["__init__"],
    ],
    "logs": [
        ["_keys"],
        ["_files"],
        ["_decode"],
        ["_formats", "_table"],
        ["_plain"],
        ["_analysis", "_validate"],
        ["_read", "_render", "_explain", "_old_pickles"],
        ["_search"],
        ["_log", "_follow"],
        ["_runs", "_compare", "_watch"],
        ["__init__"],
    ],
}

PLAIN_NUMBERS = """
import importlib.resources, importlib.util, meters
assert importlib.util.find_spec("torch") is None
assert importlib.resources.files("meters").joinpath("py.typed").is_file()
assets = importlib.resources.files("meters.logs._render.report") / "assets"
assert all((assets / name).is_file() for name in ("page.html.jinja", "page.css", "main.js"))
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
    assert not {
        "torch",
        "pandas",
        "polars",
        "matplotlib",
        "plotly",
        "jinja2",
        "rich",
        "wandb",
        "mlflow",
    } & set(python("-c", code).stdout.split())


def imported_by(path):
    """The dotted names that a file imports. `from a.b import c` gives `a.b.c`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


@pytest.mark.parametrize("package", MAY_IMPORT)
def test_imports_between_packages_run_one_way(package):
    names = [name for path in (ROOT / "meters" / package).rglob("*.py") for name in imported_by(path)]
    used = {name.split(".")[1] for name in names if name.startswith("meters.")}
    assert used <= MAY_IMPORT[package] | {package, "_errors", "__version__"}


@pytest.mark.parametrize("package", LAYERS)
def test_imports_between_a_packages_folders_run_one_way(package):
    layer_of = {part: layer for layer, parts in enumerate(LAYERS[package]) for part in parts}
    root = ROOT / "meters" / package
    backwards = []
    for path in root.rglob("*.py"):
        own = path.relative_to(root).parts[0].removesuffix(".py")
        used = {name.split(".")[2] for name in imported_by(path) if name.startswith(f"meters.{package}.")}
        backwards += [
            f"{path.name} imports {part}" for part in used - {own} if layer_of[part] >= layer_of[own]
        ]
    assert not backwards


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pandas", None)
    with pytest.raises(ImportError, match=r"meters\[notebook\]"):
        require("pandas", "notebook")


@pytest.mark.slow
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
