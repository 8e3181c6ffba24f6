"""Progress bars."""

from tests.logs.plain.helpers import TRAIN, by_epoch, column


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


def test_a_bar_without_a_total_is_a_bar(read):
    log = read(
        by_epoch("\rEpoch {e}: 1it [00:01, 1.0it/s, loss=5]\rEpoch {e}: 2it [00:02, 1.0it/s, loss={t}]")
    )
    assert column(log, "train_epoch", "loss") == TRAIN


def test_a_step_in_the_postfix_stands_over_the_bars_own_count(read):
    log = read(
        by_epoch(
            bar("Iteration", 5, "loss=5, global_step={e}5")
            + bar("Iteration", 10, "loss={t}, global_step={e}9")
        )
    )
    assert column(log, "train_iter", "step") == [19, 29, 39]


def test_the_last_bar_has_ended_if_it_got_as_far_as_the_others(read):
    log = read(by_epoch(bar("Epoch {e}/3", 4, "loss=5") + bar("Epoch {e}/3", 9, "loss={t}") + "\r      \r"))
    assert (column(log, "train_epoch", "loss"), log.check().status) == (TRAIN, "finished")


def test_a_bar_over_the_epochs_gives_the_last_epoch(read):
    log = read(bar("Epochs", 4, "loss=5, val_loss=6") + bar("Epochs", 10, "loss=0.5, val_loss=0.6"))
    assert [(each["_type"], each["epoch"]) for each in log._dicts(None)] == [
        ("train_epoch", "10/10"),
        ("val_epoch", "10/10"),
    ]
