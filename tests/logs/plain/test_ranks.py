"""Jobs in which several ranks print."""

import pytest

from tests.logs.plain.helpers import TRAIN, by_epoch, column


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


def test_lines_that_ranks_ran_together_are_told_apart(read):
    log = read("step 1 loss 0.9\nstep 1 loss 0.8\nstep 2 loss 0.7step 2 loss 0.6\n\n")
    assert column(log, "train_iter", "loss") == [0.9, 0.8, 0.7, 0.6]


@pytest.mark.parametrize(
    "prefix", ["0: [RANK {}] ", "Rank {}, ", "[GPU{}] ", "Worker {}: ", "[default0]:[rank{}] "]
)
def test_the_scripts_own_word_for_the_rank_stands(read, prefix):
    log = read(
        by_epoch(*(prefix.format(rank) + f"Epoch {{e}} | Steps: 235 | Loss: {{t}}{rank}" for rank in (3, 2)))
    )
    assert column(log, "train_epoch", "rank") == [3, 2] * 3


def test_a_ranks_prefix_in_the_middle_of_a_line_begins_another(read):
    log = read(by_epoch("[rank 1] step {e} loss {t}[rank 0] step {e} loss {v}"))
    assert column(log, "train_iter", "rank") == [1, 0] * 3
