"""Gradient norms by block, scores by class and the confusion matrix, of real meters, in a browser."""

import pytest
import torch
from playwright.sync_api import expect

from meters import TrainMeter, ValMeter
from meters.metrics import PerClass, TopK
from tests.browser import settle
from tests.report.support import report

CLASSES = ["cat", "dog", "eel"]
LABELS = torch.tensor([0, 0, 0, 0, 1, 1])
# The second epoch is the best. No sample is an eel, or is taken for one.
PREDICTED = [[1, 1, 1, 1, 0, 0], [0, 0, 0, 1, 1, 1], [0, 1, 1, 1, 1, 1]]


def train(path, scale):
    """The gradient's norm is the step, times `scale` in the stem and a hundred times that in the head."""
    model = torch.nn.ModuleDict({name: torch.nn.Linear(1, 1, bias=False) for name in ("stem", "head")})
    with TrainMeter(max_epoch=3, log_period=1, sinks=path, config={"scale": scale}) as meter:
        val = ValMeter(train=meter, metrics=[TopK(1), PerClass(CLASSES, matrix=True)])
        for epoch, predicted in enumerate(PREDICTED):
            for step in meter.track([2 * epoch + 1, 2 * epoch + 2], epoch):
                for name, factor in (("stem", 1), ("head", 100)):
                    model[name].weight.grad = torch.full((1, 1), float(scale * factor * step))
                meter.update_stats(loss=1.0, grad_norm=model)
            meter.log_epoch_stats()
            val.update_stats(preds=torch.eye(3)[predicted], labels=LABELS)
            val.log_epoch_stats()


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inside") / "runs"
    train(folder / "a.jsonl", 1)
    train(folder / "b.jsonl", 2)
    return report(folder)


@pytest.fixture
def page(runs, open_page):
    page = open_page(runs, height=1200)
    page.get_by_role("link", name="Inside a run").click()
    settle(page)
    return page


def heatmap(page, name):
    settle(page)
    return page.locator(f"#{name}-plot").evaluate("plot => plot.data[0]")


def test_blocks_norms_are_shown_in_the_models_order_for_a_chosen_run(page):
    blocks = heatmap(page, "blocks")
    assert blocks["y"] == ["stem", "head"]
    assert blocks["customdata"] == [[1, 2, 3, 4, 5, 6], [100, 200, 300, 400, 500, 600]]
    page.select_option("#inside-run", label="b (finished)")
    assert heatmap(page, "blocks")["customdata"][0][-1] == 12
    page.fill("#filter", "scale=1")
    assert page.locator("#inside-run option").all_text_contents() == ["a (finished)"]


def test_scores_by_class_are_the_best_passes_and_can_be_sorted(page):
    expect(page.locator("#inside-pass")).to_have_text("val, best pass (epoch 2)")
    page.locator("#scores").get_by_role("button", name="precision").click()
    rows = page.locator("#scores tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(c => c.textContent))"
    )
    assert rows[:3] == [
        ["class", "f1", "iou", "precision", "recall"],
        ["dog", "0.800", "0.667", "0.667", "1.000"],
        ["cat", "0.857", "0.750", "1.000", "0.750"],
    ]
    assert rows[3][0] == "eel"
    assert not any(character.isdigit() for character in "".join(rows[3]))


def test_the_confusion_matrix_has_a_row_for_each_true_class(page):
    matrix = heatmap(page, "matrix")
    assert (matrix["y"], matrix["customdata"]) == (CLASSES, [[3, 1, 0], [0, 2, 0], [0, 0, 0]])
    assert matrix["z"][0] == [0.75, 0.25, 0]
    expect(page.locator("#mistakes")).to_have_text("Most frequent mistakes: cat taken for dog (1).")
