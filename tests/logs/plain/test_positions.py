"""Where in the run a line is."""

import pytest

from meters import read_log, read_runs
from tests.logs.plain.helpers import TRAIN, VAL, by_epoch, column


@pytest.mark.parametrize(
    ("first", "second", "iters"),
    [
        ("Epoch [{e}/3], Step [10/20]", "Epoch [{e}/3], Step [20/20]", ["10/20", "20/20"]),
        ("Epoch: [{e}][0/20]", "Epoch: [{e}][10/20]", ["1/20", "11/20"]),
        ("[{e}/3][10/20]", "[{e}/3][20/20]", ["10/20", "20/20"]),
        ("[{e}/3], [10/20],", "[{e}/3], [20/20],", ["10/20", "20/20"]),
        ("{e}-epoch (10/20):", "{e}-epoch (20/20):", ["10/20", "20/20"]),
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


def test_the_position_may_stand_between_a_name_and_its_number(read):
    log = read(by_epoch("Average loss at step {e}0: {t}", "The validation loss after step {e}0 is {v}"))
    assert (column(log, "train_iter", "loss"), column(log, "val_epoch", "loss")) == (TRAIN, VAL)
    assert column(log, "val_epoch", "step") == [10, 20, 30]


def test_a_step_that_is_repeated_below_a_val_heading_is_val(read):
    log = read(by_epoch("step {e}1, loss 5.{e}", "step {e}2, loss {t}", "Evaluation:", "step {e}2, loss {v}"))
    assert log.counts == {"train_iter": 6, "val_epoch": 3}
    assert column(log, "val_epoch", "loss") == VAL


def test_a_round_is_an_epoch_only_in_a_file_without_epochs(read):
    assert column(read(by_epoch("Round {e}, loss {t}")), "train_epoch", "epoch") == ["1", "2", "3"]
    assert column(read(by_epoch("Round 7, epoch {e}, loss {t}")), "train_epoch", "round") == [7] * 3


def test_a_heading_may_give_the_iteration(read):
    log = read(by_epoch("Epoch {e}", "Batch 1/2", "  Loss: {v}", "Batch 2/2", "  Loss: {t}"))
    assert column(log, "train_iter", "iter") == ["1/2", "2/2"] * 3


def timed_lines(day, steps):
    return "".join(
        f"2025-01-{day:02} 10:{minute:02}:00,000 INFO: step {step}, loss: 1.5\n"
        for minute, step in enumerate(steps)
    )


def test_each_run_of_a_file_has_its_own_elapsed(tmp_path):
    attempts = [(10, 20, 30, 40), (10, 20), (10, 20, 30, 40), (30, 40, 50)]  # The last is a resume.
    (path := tmp_path / "log").write_text("".join(timed_lines(*each) for each in enumerate(attempts, 1)))
    minutes = [0, 1, 2, 3, 0, 1, 0, 1, 2, 3, 3, 4, 5]
    assert (read_log(path).to_pandas("train_iter")["elapsed"] / 60).tolist() == minutes
    runs = read_runs(path)
    assert runs.table()["elapsed"].tolist() == [180, 60, 300]
    assert runs["log#2"].plot(x="elapsed", smooth=0).axes[0].lines[0].get_xdata().tolist() == [0, 60]
