"""Whose a line is, where in the run, and of which record type."""

import pytest

from meters import MetersWarning
from tests.logs.plain.helpers import ACC, TRAIN, VAL, by_epoch, column


@pytest.mark.parametrize(
    "templates",
    [
        ["Epoch {e} | Train Loss: {t} | Valid Loss: {v} | Valid Acc: {a}"],
        ["epoch {e:02}, loss: {t}, val_loss: {v}, val_acc: {a}"],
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


@pytest.mark.parametrize(
    "prefix",
    [
        "2031-04-05 06:07:08,009 - __main__ - INFO - ",
        "[2031-04-05 06:07:08 tiny_224] (main.py 160): INFO ",
        "I0405 06:07:08.123456 4711 solver.cpp:228] ",
        "INFO:root:",
        "04/05/2031 06:07:08 - INFO - trainer -   ",
        "2031-04-05 06:07:08.009 | INFO     | __main__:train:88 - ",
        "Sat Apr  5 06:07:08 2031 ",
        "[06:07:08] ",
        "2031-04-05 06:07:08,009 test.py[line:5] INFO ",
    ],
)
def test_a_loggers_prefix_is_no_value(read, prefix):
    log = read(by_epoch(prefix + "step {e}0, loss = {t}"))
    assert [{key: x for key, x in each.items() if key != "elapsed"} for each in log._dicts(None)] == [
        {"_type": "train_iter", "step": step, "loss": loss}
        for step, loss in zip((10, 20, 30), TRAIN, strict=True)
    ]


@pytest.mark.parametrize(
    ("first", "second", "iters"),
    [
        ("Epoch [{e}/3], Step [10/20]", "Epoch [{e}/3], Step [20/20]", ["10/20", "20/20"]),
        ("Epoch: [{e}][0/20]", "Epoch: [{e}][10/20]", ["1/20", "11/20"]),
        ("[{e}/3][10/20]", "[{e}/3][20/20]", ["10/20", "20/20"]),
        ("[{e},    10]", "[{e},    20]", ["10", "20"]),
        ("| epoch {e} |  10/ 20 batches |", "| epoch {e} |  20/ 20 batches |", ["10/20", "20/20"]),
        ("Epoch {e}, batch 10,", "Epoch {e}, batch 20,", ["10", "20"]),
        ("Train Epoch: {e} [0/900 (0%)]", "Train Epoch: {e} [450/900 (50%)]", []),
        ("Epoch {e} [   64/60000]", "Epoch {e} [ 6464/60000]", []),
        ("Epoch {e} - Batch", "Epoch {e} - Batch", []),
    ],
)
def test_several_lines_in_an_epoch_are_its_iterations(read, first, second, iters):
    log = read(by_epoch(first + " loss: {v}", second + " loss: {t}"))
    assert column(log, "train_iter", "loss") == [0.95, 0.9, 0.85, 0.8, 0.75, 0.7]
    assert column(log, "train_iter", "iter") == iters * 3
    assert column(log, "train_iter", "step") == []


def test_a_counter_that_runs_on_over_the_epochs_is_the_step(read):
    log = read(by_epoch("Epoch {e} iter {e}00 loss {v}", "Epoch {e} iter {e}50 loss {t}"))
    assert column(log, "train_iter", "step") == [100, 150, 200, 250, 300, 350]


def test_iterations_belong_to_the_summary_below_them_if_no_heading_is_above(read):
    log = read(
        by_epoch("batch 1 loss {v}", "batch 2 loss {v}1", "Epoch {e} train loss {t}") + "batch 1 loss 0.5\n"
    )
    assert column(log, "train_iter", "epoch") == list("1122334")
    assert column(log, "train_epoch", "loss") == TRAIN


def test_each_round_of_a_batch_counter_is_an_epoch_where_none_is_named(read):
    log = read(by_epoch("batch 1/2 loss {v}", "batch 2/2 loss {t}", "val loss {v}"))
    assert column(log, "val_epoch", "epoch") == ["1", "2", "3"]


def test_a_val_line_gets_the_step_of_the_train_line_above(read):
    log = read("val loss 1.5\n" + by_epoch("step {e}0 loss {t}", "val loss {v}"))
    assert column(log, "val_epoch", "step") == [0, 10, 20, 30]


def test_a_heading_may_give_the_step(read):
    log = read(by_epoch("Step {e}00", "  train loss: {t}", "  val loss: {v}"))
    assert column(log, "train_iter", "step") == column(log, "val_epoch", "step") == [100, 200, 300]


def test_a_batch_of_a_val_pass_is_a_val_iter_and_the_score_below_is_its_result(read):
    log = read(
        by_epoch(
            "Epoch: [{e}][0/9] Loss {t}", "Test: [0/5] Loss {v}", "Test: [3/5] Loss {t}", " * Prec@1 {a}.0"
        )
    )
    assert column(log, "val_iter", "iter") == ["1/5", "4/5"] * 3
    assert column(log, "val_epoch", "prec@1") == ACC


@pytest.mark.parametrize(
    ("total", "epochs", "last"),
    [(3, (0, 1, 2), "3/3"), (2, (0, 1, 2), "3/3"), (99, (0, 1, 2), "3/100"), (9, (4, 5, 6), "6/9")],
)
def test_epochs_count_from_one(read, total, epochs, last):
    log = read(by_epoch(f"Epoch {{e}}/{total} loss {{t}}", epochs=epochs))
    assert column(log, "train_epoch", "epoch")[-1] == last


def test_a_val_pass_before_the_training_shifts_no_epoch(read):
    log = read("Epoch 0 val loss 2.5\n" + by_epoch("Epoch {e} train loss {t}", "Epoch {e} val loss {v}"))
    assert column(log, "train_epoch", "epoch") == ["1", "2", "3"]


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
    "prefix", ["[rank{}]:", "[default{}]: ", "{}: ", "[1,{}]<stdout>:", "[Rank {}] ", " {}: INFO "]
)
def test_a_launchers_prefix_is_the_rank(read, prefix):
    log = read(by_epoch(prefix.format(0) + "step {e} loss {t}", prefix.format(1) + "step {e} loss {v}"))
    assert column(log, "train_iter", "rank") == [0, 1] * 3
    assert log.to_pandas("train_iter")["attempt"].max() == 1


def test_a_leading_number_that_keeps_rising_is_the_step(read):
    assert column(read(by_epoch("{e}00: loss {t}")), "train_iter", "step") == [100, 200, 300]


def test_a_rank_whose_loss_never_changes_is_left_out(read):
    log = read(
        by_epoch("[rank0]:step {e} loss -1.0", "[rank1]:step {e} loss {t}", "[rank0]:val step {e} loss -2.0")
    )
    assert log.counts == {"train_iter": 3}
    assert column(log, "train_iter", "loss") == TRAIN


def bar(label, done, postfix):
    return (
        f"\r{label}: {done * 10:3}%|{'█' * done:10}| {done}/10 [00:0{done % 10}<00:01,  2.50it/s, {postfix}]"
    )


def test_only_a_bars_last_state_counts(read):
    log = read(
        by_epoch(
            bar("Epoch {e}", 1, "loss=5") + bar("Epoch {e}", 6, "loss=4.5") + bar("Epoch {e}", 10, "loss={t}")
        )
    )
    assert log.counts == {"train_epoch": 3}
    assert column(log, "train_epoch", "loss") == TRAIN


def test_a_bar_that_was_cut_short_is_an_iteration(read):
    log = read(
        by_epoch(bar("Epoch {e}", 10, "loss={t}"))
        + bar("Epoch 4", 2, "loss=0.7")
        + bar("Epoch 4", 3, "loss=0.6")
    )
    assert list(log._dicts("train_iter")) == [
        {"_type": "train_iter", "epoch": "4", "iter": "3/10", "loss": 0.6}
    ]


def test_a_bar_gives_way_to_a_plain_line_even_on_its_own_line(read):
    log = read(by_epoch(bar("Training", 10, "loss=5.{e}") + "Epoch {e} loss {t}"))
    assert log.counts == {"train_epoch": 3}
    assert column(log, "train_epoch", "loss") == TRAIN


@pytest.mark.parametrize(
    "text",
    [
        "import torch\nimport os\ndef train():\n    loss = 0.0\n    step = 0\n    loss = 0.5\n    step = 1\n",
        "import torch\nimport os\ndef train():\n    pass\n"
        + by_epoch("# Epoch {e} loss {t}", epochs=range(30)),
        "epochs: 90\nloss_weight: 0.5\nstep: 30\nepochs: 90\nloss_weight: 0.25\nstep: 60\n",
        by_epoch(
            "As we argue in the text above, after epoch {e} a loss of {t} is what most of our readers "
            "would see here"
        ),
        by_epoch("10.0.0.{e} - - [05/Apr/2031:06:07:08 +0000] GET /loss/{e} 200 {t}"),
        by_epoch("{e} packets transmitted, {e} received, {t}% packet loss, time 30ms"),
        by_epoch("step {e} took {t}s"),
        by_epoch("loss {t}"),
        by_epoch("step {e}: {t} loss {a} acc"),
        "Epoch 1 loss 0.5\n",
    ],
    ids=[
        "code",
        "comments",
        "config",
        "paper",
        "server",
        "ping",
        "no loss",
        "no position",
        "names last",
        "once",
    ],
)
def test_other_text_gives_no_rows_and_a_pointer_to_explain(read, text):
    with pytest.warns(MetersWarning, match="meters explain"):
        assert read(text).counts == {}


def test_a_few_dicts_among_many_lines_do_not_decide_the_format(read):
    log = read(by_epoch("step {e} loss {t}", epochs=range(8)) + "{'epoch': 1, 'eval_loss': 0.5}\n")
    assert log.counts == {"train_iter": 8}


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("loss", "\x1b[1;32mloss\x1b[0m").replace("\n", "\x1b[39m\n"),
    ],
    ids=["CRLF", "CR", "BOM", "UTF-16", "colours"],
)
def test_a_file_saved_another_way_gives_the_same_table(read, resave):
    text = by_epoch("Epoch {e}/3", "[1/2] loss {v}", "[2/2] loss {t}", "val loss {v}")
    table = read(text).to_pandas()
    assert len(table) == 9
    assert read(resave(text)).to_pandas().equals(table)


def test_lines_that_ranks_ran_together_are_told_apart(read):
    log = read("step 1 loss 0.9\nstep 1 loss 0.8\nstep 2 loss 0.7step 2 loss 0.6\n\n")
    assert column(log, "train_iter", "loss") == [0.9, 0.8, 0.7, 0.6]


def test_a_warning_that_is_run_on_costs_no_row(read):
    warning = "/lib/python3.9/data.py:238: UserWarning: expected 3 items, so the best is kept with acc 0.5"
    log = read(by_epoch("iter {e} || Loss: {t} || " + warning))
    assert list(log._dicts(None))[-1] == {"_type": "train_iter", "step": 3, "loss": 0.7}


@pytest.mark.parametrize("stray", ["^[[B", "[32m[0m", "worker ready "])
def test_stray_text_before_one_line_costs_no_row(read, stray):
    log = read(by_epoch("step {e} loss {t}") + stray + "step 4 loss 0.6\n")
    assert column(log, "train_iter", "step") == [1, 2, 3, 4]


def test_the_second_line_of_a_report_has_the_position_and_phase_of_the_first(read):
    log = read(
        by_epoch(
            *("Epoch {e} [1/2] loss {v}", "aux_loss 0.1{e}", "Epoch {e} [2/2] loss {t}", "aux_loss 0.2{e}"),
            *("Test: [1/2] loss {v}", "aux_loss 0.3{e}", "Test: [2/2] loss {t}", "aux_loss 0.4{e}"),
        )
    )
    assert log.counts["train_iter"] == 6
    assert list(log._dicts("train_iter"))[1] == {
        "_type": "train_iter", "epoch": "1", "iter": "2/2", "loss": 0.9, "aux_loss": 0.21,
    }  # fmt: skip
    assert column(log, "val_iter", "loss")[:2] == [0.95, 0.9]


def test_a_short_epochs_only_log_point_is_an_iteration(read):
    log = read(
        by_epoch(
            "iters: 100, epoch: {e} | loss: {v}", "Epoch: {e}, Steps: 183 | Train Loss: {t} Vali Loss: {v}"
        )
    )
    assert log.counts == {"train_iter": 3, "train_epoch": 3, "val_epoch": 3}
    assert column(log, "train_epoch", "loss") == TRAIN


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
    assert column(read(by_epoch(f"Step {{e}}; {name}: {{t}}")), "train_iter", "loss") == TRAIN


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


def test_a_bar_without_a_total_is_a_bar(read):
    log = read(
        by_epoch("\rEpoch {e}: 1it [00:01, 1.0it/s, loss=5]\rEpoch {e}: 2it [00:02, 1.0it/s, loss={t}]")
    )
    assert column(log, "train_epoch", "loss") == TRAIN[:2]  # Nothing says that the last has ended.


def test_a_stage_after_the_last_epoch_is_not_put_into_it(read):
    later = by_epoch("Tuning loss {t}1", "Val loss {v}1", epochs=range(6))
    log = read(by_epoch("Epoch {e}", "Train loss {t}", "Val loss {v}") + later)
    assert log.counts == {"train_epoch": 3, "val_epoch": 3}


def test_each_run_in_a_file_may_have_headings_of_its_own(read):
    log = read(
        by_epoch("small - Epoch {e}", "train loss {t}") + by_epoch("large - Epoch {e}", "train loss {v}")
    )
    assert column(log, "train_epoch", "epoch") == list("123123")


def test_a_pair_of_rates_is_no_counter(read):
    log = read(by_epoch("Step {e}0/500; loss: {t}; {a}00/7{a}0 tok/s"))
    assert (column(log, "train_iter", "step"), column(log, "train_iter", "iter")) == ([10, 20, 30], [])


def test_a_batch_whose_number_wanders_is_a_size(read):
    sizes = (31, 17, 40, 12, 33, 8, 29, 20, 37, 5)
    log = read("".join(f"step {step} batch {size} loss 0.{size}\n" for step, size in enumerate(sizes)))
    assert (column(log, "train_iter", "step"), column(log, "train_iter", "iter")) == (list(range(10)), [])


@pytest.mark.parametrize("position", ["iteration:{e} step:%d/30,", "batch %d of epoch {e},"])
def test_the_outer_of_two_counters_is_the_epoch(read, position):
    log = read(by_epoch(*(f"{position % step} loss: {{t}}" for step in (10, 20, 30))))
    assert column(log, "train_iter", "epoch") == list("111222333")
    assert column(log, "train_iter", "step") == []


def test_a_line_for_each_class_is_no_val_set(read):
    log = read(by_epoch("Epoch {e} loss {t}", "Evaluating", "acc: {a}", "cats: acc: {a}.5"))
    assert column(log, "val_epoch", "acc") == ACC


@pytest.mark.parametrize(("name", "key"), [("l_pix", "loss_pix"), ("G_GAN", "g_GAN_loss")])
def test_image_models_mark_a_loss_by_a_letter(read, name, key):
    assert column(read(by_epoch(f"(iters: {{e}}00) {name}: {{t}}")), "train_iter", key) == TRAIN


def test_the_position_may_stand_between_a_name_and_its_number(read):
    log = read(by_epoch("Average loss at step {e}0: {t}", "The validation loss after step {e}0 is {v}"))
    assert (column(log, "train_iter", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
    assert column(log, "val_epoch", "step") == [10, 20, 30]


def test_a_step_that_is_repeated_below_a_val_heading_is_val(read):
    log = read(by_epoch("step {e}1, loss 5.{e}", "step {e}2, loss {t}", "Evaluation:", "step {e}2, loss {v}"))
    assert log.counts == {"train_iter": 6, "val_epoch": 3}
    assert column(log, "val_epoch", "loss") == VAL


def test_a_second_summary_below_a_val_heading_is_val(read):
    log = read(by_epoch("Epoch {e} Loss {t}", "Running validation", "Epoch {e} Loss {v} Acc {a}"))
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)


def test_eval_and_test_on_one_line_may_be_one_set(read):
    log = read(by_epoch("epoch {e}, loss: {t}", "eval: epoch {e}, acc: {a}, test_loss: {v}"))
    assert (column(log, "val_epoch", "acc"), column(log, "val_epoch", "loss")) == (ACC, VAL)


def test_a_round_is_an_epoch_only_in_a_file_without_epochs(read):
    assert column(read(by_epoch("Round {e}, loss {t}")), "train_epoch", "epoch") == ["1", "2", "3"]
    assert column(read(by_epoch("Round 7, epoch {e}, loss {t}")), "train_epoch", "round") == [7] * 3


def test_a_heading_may_give_the_iteration(read):
    log = read(by_epoch("Epoch {e}", "Batch 1/2", "  Loss: {v}", "Batch 2/2", "  Loss: {t}"))
    assert column(log, "train_iter", "iter") == ["1/2", "2/2"] * 3


def test_a_phase_may_be_a_verb(read):
    log = read(by_epoch("Epoch {e} trained with loss: {t}.", "Epoch {e} evaluated with loss: {v}."))
    assert (column(log, "train_epoch", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
