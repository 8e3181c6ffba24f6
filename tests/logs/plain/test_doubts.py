"""Signs that a reading would be wrong leave the lines unread."""

from tests.logs.plain.helpers import VAL, by_epoch, column

TRAIN_LOOP = ("Epoch {e} [10/20] loss 1.{e}", "Epoch {e} [20/20] loss {t}")


def test_a_second_loop_with_the_same_lines_is_not_taken_for_training(read):
    log = read(by_epoch(*TRAIN_LOOP, "Epoch {e} [2/4] loss {v}", "Epoch {e} [4/4] loss {v}1"))
    assert column(log, "train_iter", "loss") == [1.1, 0.9, 1.2, 0.8, 1.3, 0.7]


def test_a_loss_from_another_loop_is_not_mixed_into_the_curve(read):
    log = read(by_epoch(*TRAIN_LOOP, "probe [1/4] loss: {v}", "probe [2/4] loss: {v}1"))
    assert column(log, "train_iter", "loss") == [1.1, 0.9, 1.2, 0.8, 1.3, 0.7]


def test_lines_of_one_epoch_at_the_same_moment_are_ranks_and_not_iterations(read):
    log = read(
        by_epoch("2031-04-05 06:{e}0:00 Epoch {e} loss {t}", "2031-04-05 06:{e}0:01 Epoch {e} loss {v}")
    )
    assert log.counts == {"train_epoch": 6}


def test_bare_values_are_losses_where_the_train_value_follows_the_loss(read):
    log = read(
        by_epoch("step 1/2 loss {v}", "step 2/2 loss {t}", "Epoch {e} -- train: {t}5  val: {v}  ppl: 2.{e}")
    )
    assert column(log, "train_epoch", "loss") == [0.905, 0.805, 0.705]
    assert (column(log, "val_epoch", "loss"), column(log, "val_epoch", "ppl")) == (VAL, [2.1, 2.2, 2.3])


def test_bare_values_that_rise_past_the_loss_stay_unread(read):
    log = read(by_epoch("step 1/2 loss {v}", "step 2/2 loss {t}", "Epoch {e} -- train: 0.7{e}  val: 0.6{e}"))
    assert log.counts == {"train_iter": 6}


def test_a_config_beside_a_log_gives_neither_a_score_nor_an_epoch(read):
    config = "epoch: 1\nSCORE_THRESH_TEST: 0.05\nval_loss_floor: 0.5\n"
    log = read(config + config + by_epoch("step {e} loss {t}"))
    assert next(log._dicts(None)) == {"_type": "train_iter", "step": 1, "loss": 0.9}
    assert log.counts == {"train_iter": 3}


def test_a_val_score_that_the_summary_quotes_is_not_trains(read):
    log = read(by_epoch("Validation R@1: 0.{a}", "Epoch {e} | Loss: {t} | R@1: 0.{a}"))
    assert (column(log, "val_epoch", "r@1"), column(log, "train_epoch", "r@1")) == ([0.61, 0.62, 0.63], [])


def test_a_total_on_every_line_is_no_step(read):
    assert column(read(by_epoch("total_steps 500, step {e}, loss {t}")), "train_iter", "step") == [1, 2, 3]


def test_a_setting_that_differs_between_runs_is_no_score(read):
    log = read("".join(f"val_ratio: {ratio}\n" + by_epoch("Epoch {e} loss {t}") for ratio in (0.1, 0.2)))
    assert log.counts == {"train_epoch": 6}


def test_of_two_val_lines_in_an_epoch_the_one_without_a_counter_is_the_result(read):
    log = read(by_epoch(*TRAIN_LOOP, "epoch {e} val step:0 loss: 5.{e}", "END epoch {e} val loss_avg: {v}"))
    assert column(log, "val_epoch", "loss") == VAL


def test_runs_whose_lines_differ_keep_the_epoch_in_which_they_meet(read):
    first = by_epoch("small Epoch {e}: Loss = {t}", epochs=(1, 2, 3, 1))
    log = read(first + by_epoch("large Epoch {e}: Loss = {v}"))
    assert column(log, "train_epoch", "loss") == [0.9, 0.8, 0.7, 0.6, *VAL]


def test_words_before_a_line_are_not_stray_if_most_lines_have_some(read):
    others = "".join(f"{word} step 9 loss 5.5\n" for word in ("ant", "bee", "cat", "dog"))
    assert column(read(by_epoch("step {e} loss {t}") + others), "train_iter", "step") == [1, 2, 3]


def test_a_line_with_something_run_on_amid_its_like_is_no_summary(read):
    usual = [f"Epoch {{e}} Loss {{t}}{n}" for n in range(3)]
    log = read(by_epoch(*usual, "Epoch {e} Loss {v} allocated 12", *usual))
    assert log.counts == {"train_iter": 21}
