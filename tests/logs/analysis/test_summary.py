"""`Log.summary`: best epochs, last values and speed."""

import math
from collections import Counter

import pytest

from meters import TrainMeter, ValMeter, read_log
from meters._health.losses import rules as losses
from meters.logs._table import pages
from meters.metrics import Binary
from tests.logs.samples import VAL, train, val_pass
from tests.support import lines, quiet, write_run


def test_the_summary_follows_the_best_that_each_meter_followed(tmp_path):
    paths = [write_run(tmp_path / "a", name="a"), write_run(tmp_path / "b", name="b", best="min_loss")]
    best = read_log(paths).summary()["best"]
    assert [(each["name"], each["key"], each["epoch"]) for each in best] == [
        ("a", "top1_err", 2),
        ("b", "loss", 3),
    ]


def test_other_tools_are_timed_by_their_iterations_and_may_call_val_test(read):
    tests = [
        {"_type": "test_epoch", "epoch": str(e), "top1_err": err} for e, err in ((1, 9.0), (2, math.nan))
    ]
    summary = read(lines(train(1, 1, dt=80, dt_data=20), train(1, dt=0.0002), *tests)).summary()
    assert (summary["dt"], summary["data_share"], summary["best"][0]["epoch"]) == (80, 0.25, 1)
    assert summary["nonfinite"] == {"top1_err": 1}
    assert read(lines(train(1, dt=0.0002))).summary()["dt"] is None


def test_the_best_of_a_run_by_steps_is_at_a_step(read):
    passes = [VAL | {"epoch": str(n), "step": 25 * n, "loss": loss} for n, loss in ((1, 2), (2, 1), (3, 3))]
    log = read(
        lines(*[record for val in passes for record in (train(1, val["step"], step=val["step"]), val)])
    )
    assert "loss 1 at step 50" in str(log.summary())


@quiet
def test_the_summary(tmp_path, clock):
    path = write_run(tmp_path / "log")
    meter = TrainMeter(4, max_epoch=3, log_period=2, sinks=path)
    for epoch in (1, 2):
        for index in meter.track([0, 1, 2, 3] if epoch == 1 else [0, 1], epoch):
            clock.sleep(2)
            meter.update_stats(loss=math.nan if index == 0 else 7.0, mb_size=8)
        if epoch == 1:
            meter.log_epoch_stats()
    summary = read_log(path).summary()
    assert summary["progress"] == {
        "epoch": 3,
        "max_epoch": 3,
        "iter": 2,
        "epoch_iters": 4,
        "step": 6,
        "eta": 4,
    }
    # The resume has discarded epoch 2, whose error was 10.
    assert [(best["key"], best["value"], best["epoch"]) for best in summary["best"]] == [("top1_err", 30, 1)]
    assert summary["last"]["train_iter"] == {"loss": 7}
    assert (summary["nonfinite"], summary["restarts"], summary["samples_per_sec"]) == ({"loss": 2}, 1, 4)
    assert "top1_err 30 at epoch 1" in str(summary)


def test_a_binary_logs_best_follows_f1(tmp_path):
    meter = ValMeter(metrics=Binary(), sinks=tmp_path / "log")
    meter.update_stats(preds=[0.9, 0.1, 0.1], labels=[1, 1, 0])
    meter.log_epoch_stats()
    assert read_log(tmp_path / "log").summary()["best"][0]["key"] == "f1"


def test_the_summary_shows_the_loss_each_set_and_the_median_time(read):
    many = {f"k{index}": 1.0 for index in range(20)}
    train = [
        {"_type": "train_iter", "step": step, "dt": dt, **many, "loss": 0.25}
        for step, dt in enumerate((60, 0.5, 0.5))
    ]
    text = str(
        read(lines(*train, val_pass(2, 1.5) | {"name": "a"}, val_pass(2, 2.5) | {"name": "b"})).summary()
    )
    for part in ("loss 0.25", "val_epoch/a  loss 1.5", "val_epoch/b  loss 2.5", "500 ms an iteration"):
        assert part in text


@pytest.mark.parametrize(
    ("passes", "expected"),
    [
        ([{"bbox/AP": 0.0, "segm/AP": ap} for ap in (40.0, 65.0)], ("segm/AP", 65)),
        ([{"bbox/AP": ap, "segm/AP": 9.0} for ap in (0.0, 3.0)], ("bbox/AP", 3)),
        ([{"accuracy": 0.0, "loss": loss} for loss in (2.0, 1.0)], ("accuracy", 0)),
        ([{"top1_err": 0.0, "accuracy": 100.0}], ("top1_err", 0)),
    ],
)
def test_a_score_that_is_always_0_gives_way_to_another_but_not_to_the_loss(read, passes, expected):
    [best] = read(lines(*({"_type": "val_epoch", "epoch": "1"} | each for each in passes))).summary()["best"]
    assert (best["key"], best["value"]) == expected


@pytest.mark.parametrize(
    ("key", "alone", "beside_a_loss"),
    [
        *((key, 2, key) for key in ("Prec@1", "Acc@1", "top1", "BLEU-4", "coco/AP", "segm_mAP")),
        *((key, 2, "loss") for key in ("dice", "psnr", "mean_reward")),
        *((key, 1, "loss") for key in ("ppl", "perplexity")),
    ],
)
def test_the_best_by_other_common_metrics(read, key, alone, beside_a_loss):
    passes = [{"_type": "val_epoch", "epoch": str(value), key: value} for value in (1, 2)]
    assert read(lines(*passes)).summary()["best"][0]["value"] == alone
    assert (
        read(lines(*(each | {"loss": 1.0} for each in passes))).summary()["best"][0]["key"] == beside_a_loss
    )


def test_an_epochs_first_line_stands_for_all_its_steps(read):
    spans = ((100, 1.0, 0.5), (102, 1.0, 0.0), (104, 1.0, 0.0))
    records = [train(epoch, n, dt=dt, dt_data=wait) for epoch in (1, 2) for n, dt, wait in spans]
    # The log's first line may follow a resume, so it counts for the usual 2 steps.
    assert read(lines(*records)).summary()["data_share"] == pytest.approx((2 + 100) * 0.5 / (6 + 104))


def test_the_keys_of_very_wide_val_records_are_not_looked_at_for_each(read, monkeypatch):
    looked_at, reads = Counter(), losses.reads
    monkeypatch.setattr(losses, "reads", lambda key: looked_at.update([key]) or reads(key))
    monkeypatch.setattr(pages, "PAGE_SIZE", 20)
    scores = {f"f1/{name}": None if name % 2 else 0.5 for name in range(12_000)}
    records = []
    for epoch in range(1, 6):
        records += [train(epoch, n, loss=1.0) for n in range(1, 21)]
        records.append({"_type": "val_epoch", "epoch": str(epoch), "f1": epoch / 10} | scores)
    summary = read(lines(*(each | {"_v": 1} for each in records))).summary()
    assert (summary["best"][0]["value"], len(summary["last"]["val_epoch"]), summary["nonfinite"]) == (
        0.5,
        12_001,
        {},
    )
    assert 1 <= looked_at["f1/7"] <= 2  # Once for batches, and once for records that come singly.


def test_a_guessed_format_is_pointed_out(read):
    text = "".join(f"epoch {epoch} step {10 * epoch} loss {1 / epoch:.3f}\n" for epoch in range(1, 30))
    assert "meters explain" in str(read(text).summary())
    assert "meters explain" not in str(read(lines(train(1))).summary())
