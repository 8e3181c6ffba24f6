"""Whose a line is, and of which record type."""

import pytest

from tests.logs.plain.helpers import ACC, TRAIN, VAL, by_epoch, column


@pytest.mark.parametrize(
    "templates",
    [
        ["Epoch {e} | Train Loss: {t} | Valid Loss: {v} | Valid Acc: {a}"],
        ["epoch {e:02}, loss: {t}, val_loss: {v}, val_acc: {a}"],
        ["Epoch {e} loss={t} (train)", "Epoch {e} loss={v} acc={a} (val)"],
        ["Epoch {e}, Val Loss: {v}, Val Acc: {a}, Loss: {t}"],
        ["Epoch {e} loss (train/val): {t}/{v}, Train/Val acc: 50/{a}"],
        ["Train {e}, loss: {t}", "Test {e}, loss: {v}, test acc: {a}"],
        ["Epoch [{e}/3] Train: loss {t} acc 50 | Val: loss {v} acc {a}"],
        ["Epoch {e}: Train Loss={t}, Val Loss={v}, Acc={a}%"],
        ["[{e}/3] train_loss: {t} test_loss: {v} test_acc: {a}"],
        ["Epoch {e}/3", "----------", "train Loss: {t} Acc: 50", "val Loss: {v} Acc: {a}"],
        ["Epoch: {e:02} | Time: 0m 30s", "\tTrain Loss: {t}", "\t Val. Loss: {v} |  Val. Acc: {a}%"],
        ["====> Epoch {e} Average train loss: {t}", "====> Test set: Average loss: {v}, Acc: {a}/100 ({a}%)"],
        ["Epoch {e} finished with loss {t}", "Validation loss: {v}", "Validation acc: {a}"],
        ["Validation loss: {v}, acc: {a}", "Epoch {e} done. Train loss: {t}"],
        ["Epoch {e}", "Training...", "Loss: {t} Acc: 50", "Validating...", "Loss: {v} Acc: {a}"],
        ["Epoch {e}", "Avg loss: {t}", "Test Error:", " Acc: {a}%, Avg loss: {v}"],
        ["Epoch {e} - Loss: train {t}, val {v} - Acc: train 50, val {a}"],
        ["EPOCH {e} done: loss {t} - lr 0.1", "DEV : loss {v} - acc {a}"],
        ["Epoch {e}: {{'train_loss': '{t}', 'val_loss': '{v}', 'val_acc': '{a}'}}"],
    ],
    ids=lambda templates: templates[0][:40],
)
def test_an_epoch_gives_a_train_and_a_val_record(read, templates):
    log = read(by_epoch(*templates))
    assert log.counts == {"train_epoch": 3, "val_epoch": 3}
    assert column(log, "train_epoch", "loss") == TRAIN
    assert (column(log, "val_epoch", "loss"), column(log, "val_epoch", "acc")) == (VAL, ACC)
    assert [epoch.split("/")[0] for epoch in column(log, "val_epoch", "epoch")] == ["1", "2", "3"]


def test_a_batch_of_a_val_pass_is_a_val_iter_and_the_score_below_is_its_result(read):
    log = read(
        by_epoch(
            "Epoch: [{e}][0/9] Loss {t}", "Test: [0/5] Loss {v}", "Test: [3/5] Loss {t}", " * Prec@1 {a}.0"
        )
    )
    assert column(log, "val_iter", "iter") == ["1/5", "4/5"] * 3
    assert column(log, "val_epoch", "prec@1") == ACC


def test_a_test_set_beside_a_val_set_stays_test(read):
    log = read(by_epoch("Epoch {e} loss {t}", "Val loss {v}", "Test loss {t}5"))
    assert column(log, "val_epoch", "loss") == VAL
    assert column(log, "test_epoch", "loss") == [0.905, 0.805, 0.705]


def test_a_second_val_set_is_named_by_its_opening_words(read):
    log = read(by_epoch("Epoch {e} loss {t}", "Val: acc {a}", "EMA Val: acc {a}.5"))
    assert [(each.get("name"), each["acc"]) for each in log._dicts("val_epoch")][:2] == [
        (None, 61),
        ("EMA", 61.5),
    ]


@pytest.mark.parametrize(
    "echo",
    [
        "Epoch {e}: val_loss improved from 9.9 to {v}, saving model",
        "Validation loss decreased (9.9 --> {v}).  Saving model ...",
        "New best val loss: {v}",
        "Epoch {e} - New best model saved with val loss: {v}",
        "Epoch {e} val loss: {v}",
        "Epoch {e} loss {t} val_loss {v}",
    ],
)
def test_a_line_that_repeats_another_adds_no_row(read, echo):
    log = read(by_epoch("Epoch {e} loss {t} val_loss {v}", echo))
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
    assert log.counts == {"train_epoch": 3, "val_epoch": 3}


def test_a_score_that_may_be_trains_or_vals_stays_unread(read):
    log = read(by_epoch("Epoch {e} loss {t}", "Epoch {e} accuracy {a}"))
    assert next(log._dicts(None)) == {"_type": "train_epoch", "epoch": "1", "loss": 0.9}
    assert log.counts == {"train_epoch": 3}


def test_a_line_with_one_value_more_is_read_though_it_occurs_once(read):
    log = read(by_epoch("step {e} loss {t}") + "step 4 loss 0.6 mfu 41.5\n")
    assert column(log, "train_iter", "mfu") == [41.5]


@pytest.mark.parametrize(
    ("line", "val"),
    [
        ("t_loss {t} v_loss {v}", {"loss": 0.95}),
        ("loss {t} v_loss {v} kl 2 v_kl 3", {"loss": 0.95, "kl": 3}),
        ("loss {t} val_hd95: {v}", {"hd95": 0.95}),
        ("训练损失: {t} 验证集损失: {v}", {"loss": 0.95}),
        ("loss {t} v_loss {v}", None),  # A value loss, perhaps.
        ("Loss: {t}, Train: 0.5, Val: {v}", None),  # An accuracy, perhaps.
    ],
)
def test_val_values_are_read_only_where_their_names_are_sure(read, line, val):
    log = read(by_epoch("Epoch {e} " + line))
    assert column(log, "train_epoch", "loss") == TRAIN
    expected = [{"_type": "val_epoch", "epoch": "1", **val}] if val else []
    assert [each for each in log._dicts(None) if each["_type"] == "val_epoch"][:1] == expected


@pytest.mark.parametrize("name", ["xent", "cost", "cross_entropy"])
def test_a_file_that_names_no_loss_may_call_it_otherwise(read, name):
    assert (
        column(
            read(by_epoch(f"Step {{e}}; {name}: {{t}}", "Saved to loss_weight_1/{e}.pt")),
            "train_iter",
            "loss",
        )
        == TRAIN
    )


@pytest.mark.parametrize(
    "rows",
    [
        ("| loss | {t} |", "| step | {e}00 |"),
        ("|  iterations | {e} |", "|  total_timesteps | {e}00 |", "|  loss | {t} |"),
    ],
    ids=["sorted", "Stable-Baselines3"],
)
def test_a_table_of_names_and_values_is_a_row(read, rows):
    log = read(by_epoch("------------", *rows))
    assert (column(log, "train_iter", "step"), column(log, "train_iter", "loss")) == ([100, 200, 300], TRAIN)


def test_a_line_for_each_class_is_no_val_set(read):
    log = read(by_epoch("Epoch {e} loss {t}", "Evaluating", "acc: {a}", "cats: acc: {a}.5"))
    assert column(log, "val_epoch", "acc") == ACC


@pytest.mark.parametrize(("name", "key"), [("l_pix", "loss_pix"), ("G_GAN", "G_GAN_loss")])
def test_image_models_mark_a_loss_by_a_letter(read, name, key):
    assert column(read(by_epoch(f"(iters: {{e}}00) {name}: {{t}}")), "train_iter", key) == TRAIN


def test_a_second_summary_below_a_val_heading_is_val(read):
    log = read(by_epoch("Epoch {e} Loss {t}", "Running validation", "Epoch {e} Loss {v} Acc {a}"))
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)


def test_eval_and_test_on_one_line_may_be_one_set(read):
    log = read(by_epoch("epoch {e}, loss: {t}", "eval: epoch {e}, acc: {a}, test_loss: {v}"))
    assert (column(log, "val_epoch", "acc"), column(log, "val_epoch", "loss")) == (ACC, VAL)


def test_a_phase_may_be_a_verb(read):
    log = read(by_epoch("Epoch {e} trained with loss: {t}.", "Epoch {e} evaluated with loss: {v}."))
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)


def test_a_line_that_is_marked_as_the_best_is_a_row_unless_it_repeats_one(read):
    lines = [f"{'[NEW BEST] ' * (epoch in (1, 4))}Epoch {epoch}: loss=0.{epoch}" for epoch in range(1, 7)]
    log = read("\n".join([*lines, "Best: Epoch 4: loss=0.4"]) + "\n")
    assert column(log, "train_epoch", "epoch") == list("123456")


def test_every_second_line_is_val_if_a_val_heading_is_above_it(read):
    log = read(by_epoch("testing in eval mode", "epoch: {e}, loss is: {v}", "epoch: {e}, loss is: {t}"))
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)


def test_an_unnamed_counter_beside_a_val_loss_is_the_epoch_in_each_of_several_runs(read):
    log = read(by_epoch("[{e}/3] Training loss: {t} Validation loss: {v}") * 2)
    assert column(log, "train_epoch", "epoch") == ["1/3", "2/3", "3/3"] * 2


def test_a_new_epoch_ends_a_val_pass_that_has_the_same_lines(read):
    train, val = (
        ("Epoch {e} iter 1/2 loss 5.{e}", "Epoch {e} iter 2/2 loss {t}"),
        "Epoch {e} iter %d/3 loss {v}",
    )
    log = read(by_epoch(*train, "Evaluating...", val % 1, val % 3))
    assert log.counts == {"train_iter": 6, "val_iter": 6}
