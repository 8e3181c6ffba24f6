"""The manual's code runs, and its links lead somewhere."""

import math
import re

import pytest
import torch
from torchmetrics.functional.classification import multiclass_calibration_error, multiclass_jaccard_index

from tests.support import ROOT, VALIDATOR, python, read_lines

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def stand_ins():
    """The names that the manual's code leaves to its reader."""
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.randn(40, 8), torch.randint(10, (40,)))
    loader, model = torch.utils.data.DataLoader(data, batch_size=4), torch.nn.Linear(8, 10)
    return {
        "torch": torch,
        "F": torch.nn.functional,
        "model": model,
        "optimizer": torch.optim.SGD(model.parameters(), lr=0.1),
        "train_loader": loader,
        "val_loader": loader,
    }


def run_page(page):
    """Run a page's Python blocks in order."""
    names = stand_ins()
    for block in re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S):
        exec(compile(block, page.name, "exec"), names)
    return names


@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python\n" in page.read_text()], ids=lambda p: p.name
)
def test_code_runs_and_writes_valid_records(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page)
    for log in tmp_path.rglob("*.jsonl"):
        for record in read_lines(log):
            VALIDATOR.validate(record)


def test_the_recipes_give_what_they_promise(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_page(ROOT / "docs/recipes.md")
    last = {
        name: read_lines(f"run/{name}.jsonl")[-1]
        for name in ("accumulation", "lm", "gan", "perplexity", "masks", "stopping", "calibration")
    }
    assert (last["accumulation"]["step"], last["accumulation"]["samples"]) == (3, 40)
    assert read_lines("run/lm.jsonl")[-2]["tokens"] == 100 * 4 * 12
    assert (last["lm"]["_type"], last["lm"]["step"]) == ("run_end", 100)
    assert [record["step"] for record in read_lines("run/lm.jsonl") if record["_type"] == "val_epoch"] == [
        50,
        100,
    ]
    assert {"d/real", "d/fake", "g", "lr/d", "lr/g"} <= set(last["gan"])
    assert last["perplexity"]["ppl"] == math.exp(last["perplexity"]["loss"])
    assert 0 < last["perplexity"]["mfu"] < 1
    logits, masks = names["segmenter"](names["images"]), names["masks"]
    assert last["masks"]["loss"] == pytest.approx(
        names["F"].cross_entropy(logits, masks, ignore_index=255).item()
    )
    assert last["masks"]["miou"] == pytest.approx(
        multiclass_jaccard_index(logits, masks, 3, ignore_index=255).item()
    )
    assert last["stopping"]["epoch"] == "5"
    x, y = names["val_loader"].dataset.tensors
    assert last["calibration"]["ece"] == pytest.approx(
        multiclass_calibration_error(names["model"](x).softmax(1), y, 10).item()
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["with_lightning", "with_transformers", "with_accelerate"])
def test_each_frameworks_example_writes_a_whole_run(tmp_path, name):
    python(ROOT / f"docs/examples/{name}.py", cwd=tmp_path, timeout=300)
    [log] = tmp_path.glob("runs/*/stats.jsonl")
    records = read_lines(log)
    for record in records:
        VALIDATOR.validate(record)
    first, *_, last = (record["loss"] for record in records if record["_type"] == "val_epoch")
    assert (records[0]["_type"], records[-1]["_type"], last < first) == ("run_start", "run_end", True)


@pytest.mark.slow
def test_the_grpo_example_logs_a_rising_reward(tmp_path):
    python(ROOT / "docs/examples/with_grpo.py", cwd=tmp_path, timeout=300)
    records = read_lines(tmp_path / "runs/grpo/stats.jsonl")
    for record in records:
        VALIDATOR.validate(record)
    first, *_, last = (record["reward"] for record in records if record["_type"] == "train_iter")
    assert (last > first + 0.3, records[-1]["_type"]) == (True, "run_end")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    table = (ROOT / "README.md").read_text().partition("## Manual")[2]
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in table] == []


@pytest.mark.slow
def test_the_demo_learns(tmp_path):
    python(ROOT / "docs/examples/digits.py", cwd=tmp_path)
    records = read_lines(tmp_path / "runs/demo/stats.jsonl")
    for record in records:
        VALIDATOR.validate(record)
    assert (records[-2]["_type"], records[-2]["epoch"], records[-1]["_type"]) == (
        "val_epoch",
        "12/12",
        "run_end",
    )
    assert records[-2]["top1_err"] < 5
