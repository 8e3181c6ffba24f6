"""PerClass, Regression and Score give scikit-learn's values."""

import math
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sk

from meters import MetersWarning, TrainMeter, ValMeter
from meters.metrics import PerClass, Regression, Score, _regression
from tests.support import metered

pytestmark = pytest.mark.usefixtures("either_path")


def epoch(metric, preds, labels, pieces=3):
    meter, _ = metered(ValMeter, metrics=metric, log_period=2)
    for rows in meter.track(np.array_split(np.arange(len(labels)), pieces)):
        meter.update_stats(preds=preds[rows], labels=labels[rows])
    return meter.log_epoch_stats()


@given(
    seed=st.integers(0, 2**31),
    classes=st.integers(2, 7),
    shape=st.sampled_from([(9,), (40,), (4, 8), (3, 1, 8)]),
    form=st.sampled_from(["last", "axis 1", "indices", "numpy", "bfloat16"]),
    ignore_index=st.sampled_from([-100, 255, 0]),
    nans=st.sampled_from([0, 0.1]),
    matrix=st.booleans(),
)
def test_per_class_equals_scikit_learn(seed, classes, shape, form, ignore_index, nans, matrix):
    random = np.random.default_rng(seed)
    scores = random.normal(size=(*shape, classes)).round()  # With ties.
    scores[..., random.integers(classes)] -= 9 * random.integers(2)  # A class may never be predicted,
    labels = random.integers(random.integers(2, classes + 1), size=shape)  # or never be true.
    labels[random.random(shape) < 0.2] = ignore_index
    labels.flat[0] = 1
    scores[random.random(scores.shape) < nans * (form != "indices")] = math.nan
    predicted = np.where(np.isnan(scores).any(-1), -1, scores.argmax(-1))
    preds = {
        "last": torch.tensor(scores),
        "axis 1": torch.tensor(scores).movedim(-1, 1),
        "indices": torch.tensor(predicted),
        "numpy": np.moveaxis(scores, -1, 1),
        "bfloat16": torch.tensor(scores).bfloat16(),
    }[form]
    record = epoch(PerClass(classes, ignore_index=ignore_index, matrix=matrix), preds, labels)

    true, predicted = labels[labels != ignore_index], predicted[labels != ignore_index]
    present = sorted({*true, *predicted} - {-1})
    functions = {
        "f1": sk.f1_score,
        "iou": sk.jaccard_score,
        "precision": sk.precision_score,
        "recall": sk.recall_score,
    }
    means = {}
    for name, function in functions.items():
        values = function(true, predicted, labels=present, average=None, zero_division=0)
        expected, means[name] = dict(zip(present, values, strict=True)), values.mean()
        assert [record[f"{name}/{c}"] for c in range(classes)] == pytest.approx(
            list(map(expected.get, range(classes)))
        )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        balanced = 100 * sk.balanced_accuracy_score(true, predicted)
    assert (record.macro_f1, record.miou, record.balanced_acc) == pytest.approx(
        (means["f1"], means["iou"], balanced)
    )
    assert record.confusion == (
        sk.confusion_matrix(true, predicted, labels=range(classes)).tolist() if matrix else None
    )


@given(
    seed=st.integers(0, 2**31),
    shape=st.sampled_from([(2,), (50,), (50, 1), (3000, 3)]),
    centre=st.sampled_from([0, 1e6, -1234567.8, 1e-9]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
    constant=st.booleans(),
    pieces=st.integers(1, 30),
)
def test_regression_equals_scikit_learn(seed, shape, centre, dtype, constant, pieces):
    random = np.random.default_rng(seed)
    labels = centre + random.normal(size=shape)
    labels.flat[0] += 1
    if constant:
        labels.reshape(len(labels), -1)[:, 0] = 7.25
    preds, labels = (torch.tensor(x, dtype=dtype) for x in (labels + random.normal(0, 0.5, shape), labels))
    record = epoch(Regression(), preds, labels.squeeze(-1), pieces)
    functions = sk.root_mean_squared_error, sk.mean_absolute_error, sk.r2_score
    expected = [function(labels.double(), preds.double()) for function in functions]
    assert [record.rmse, record.mae, record.r2] == pytest.approx(expected, rel=1e-8, abs=1e-8)


def test_r2_of_large_targets_holds_on_a_device_without_float64(deferred, monkeypatch):
    monkeypatch.setattr(_regression, "_WITHOUT_FLOAT64", ("cpu",))
    torch.manual_seed(0)
    labels = 1e6 + torch.randn(10_000)
    preds = labels + 0.5 * torch.randn(10_000)
    expected = sk.r2_score(labels.double(), preds.double())
    assert epoch(Regression(), preds, labels, 37).r2 == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("preds", "r2"), [([0.1] * 7, 1), ([0.2] * 7, 0), ([0.1], None)])
def test_r2_of_equal_labels_or_of_one(preds, r2):
    assert epoch(Regression(), np.array(preds), np.full(len(preds), 0.1))["r2"] == r2


def test_regression_is_in_iteration_records_for_their_span_and_leaves_a_nan_batch_out():
    meter, records = metered(TrainMeter, metrics=Regression(), log_period=2)
    with pytest.warns(MetersWarning, match="was NaN"):
        [
            meter.update_stats(preds=torch.full((2,), error), labels=torch.zeros(2))
            for error in meter.track([1.0, 3.0, math.nan, math.nan, 5.0, math.inf])
        ]
    meter.log_epoch_stats()
    assert [(r["mae"], r.nonfinite.get("mae")) for r in records] == [(2, None), (None, 2), (5, 1), (3, 3)]


def test_score_gets_the_whole_epoch_as_numbers_or_text():
    random = np.random.default_rng(0)
    true, predicted = random.choice(["cat", "dog", "zebra"], (2, 50))
    metrics = [
        Score("kappa", sk.cohen_kappa_score),
        Score("each", lambda p, y: sk.f1_score(y, p, average=None)),
    ]
    record = epoch(metrics, predicted, true)
    assert record["kappa"] == record["max_kappa"] == sk.cohen_kappa_score(true, predicted)
    assert [record[f"each/{index}"] for index in range(3)] == list(sk.f1_score(true, predicted, average=None))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: epoch(PerClass(3), torch.eye(3), torch.tensor([0, 1, 255])),
            "PerClass: labels .* ignore_index",
        ),
        (lambda: epoch(PerClass(3), torch.tensor([0, 1, 3]), torch.arange(3)), "preds holds 1 class indices"),
        (lambda: epoch(PerClass(4), torch.eye(3), torch.arange(3)), "scores for 4 classes"),
        (lambda: epoch(Regression(), torch.ones(3, 2), torch.ones(3)), "one shape"),
        (lambda: PerClass(["cat", "dog", "cat"]), "'cat' twice"),
        (lambda: PerClass("cat"), "list of names"),
        (lambda: PerClass(0), "classes must be at least 1"),
    ],
)
def test_bad_input_is_a_clear_error(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_per_class_takes_masks_with_a_channel_or_of_floats_and_refuses_multi_label_rows():
    preds, labels = torch.tensor([[True, True], [False, True]]), torch.tensor([[1.0, 0], [0, 1]])
    one_hot = [torch.eye(2).long()[each.long()].movedim(-1, 1) for each in (preds, labels)]
    for pair in ((preds, labels), (preds[:, None], labels.long()), (preds, labels[:, None])):
        assert epoch(PerClass(2), *pair)["iou/1"] == 2 / 3
    assert epoch(PerClass(2, class_dim=1), *one_hot)["iou/1"] == 2 / 3
    for pair in ((preds, labels / 2), (torch.rand(2, 2), torch.tensor([[1, 1], [0, 0]]))):
        with pytest.raises(ValueError, match="labels holds"):
            epoch(PerClass(2), *pair, pieces=1)
