"""Totals, times and crashes in plain text reach `check`."""

import pytest

from meters import read_log
from meters._cli import main
from tests.logs.plain.helpers import by_epoch, column


def steps(numbers, total):
    return "".join(f"step {step}/{total} loss {2 - step / total:.3f}\n" for step in numbers)


@pytest.mark.parametrize(
    ("text", "status"),
    [
        (by_epoch("Epoch {e}/3 loss {t}"), "finished"),
        (by_epoch("Epoch {e}/90 loss {t}"), "stopped"),
        (by_epoch("Epoch {e} loss {t}"), "ended"),
        (steps(range(100, 501, 100), 500), "finished"),
        (steps(range(100, 401, 100), 500), "stopped"),
        (steps(range(0, 401, 100), 500), "finished"),
        (steps(range(0, 301, 100), 500), "stopped"),
        (steps(range(100, 501, 100), 550), "finished"),
        (steps(range(200, 401, 100), 500), "ended"),
        (by_epoch("Epoch {e}/10 loss {t}", epochs=(7, 8, 9)), "ended"),
        (by_epoch("Epoch {e}/10 loss {t}", epochs=(6, 7, 8)), "stopped"),
        (steps(range(100, 201, 100), 200) + steps(range(100, 301, 100), 500), "stopped"),
        (by_epoch("Epoch {e}/35 loss {t}", epochs=(10, 20, 30)), "finished"),
        (by_epoch("Epoch {e}/40 loss {t}", epochs=(10, 20, 30)), "stopped"),
        (by_epoch("Epoch {e}/3 Step [10/15] loss {t}"), "finished"),
        (by_epoch("Epoch {e}/90 loss {t}") + "Early stopping at epoch 3\n", "finished"),
        (by_epoch("Epoch {e}/90 loss {t}") + "EarlyStopping counter: 1 out of 7\n", "stopped"),
        (steps(range(100, 501, 100), 550) * 2, "ended"),
        (by_epoch("Epoch [{e}/3][10/25] loss {v}", "Epoch [{e}/3][20/25] loss {t}"), "finished"),
        (by_epoch("Epoch [{e}/3][10/35] loss {v}", "Epoch [{e}/3][20/35] loss {t}"), "stopped"),
        (by_epoch("Epoch {e}/3 batch loss {v}", "Epoch {e}/3 batch loss {t}"), "finished"),
        (
            by_epoch("Epoch {e}/4 batch loss {v}", "Epoch {e}/4 batch loss {t}")
            + "Epoch 4/4 batch loss 0.5\n",
            "stopped",
        ),
    ],
    ids=range(22),
)
def test_the_totals_give_the_status(read, text, status):
    assert read(text).check(stale=0).status == status


def test_an_eta_that_starts_again_in_each_epoch_is_not_the_runs(read):
    log = read(by_epoch("Epoch {e} [1/2] eta 0:00:30 loss {v}", "Epoch {e} [2/2] eta 0:00:00 loss {t}"))
    assert column(log, "train_iter", "epoch_eta") == [30, 0] * 3
    assert log.check(stale=0).status == "ended"


@pytest.mark.parametrize("time", ["1970-01-02T00:00:0{e}.5Z", "1970-01-02 05:30:0{e},500+05:30"])
def test_a_time_with_its_zone_is_the_timestamp(read, time):
    log = read(by_epoch(time + " step {e} loss {t}"))
    assert column(log, "train_iter", "timestamp") == [86_401.5, 86_402.5, 86_403.5]


def test_a_local_time_gives_only_the_time_since_the_first_line_without_the_wait_for_a_resume(read):
    times = ["01-31 23:59:50", "02-01 00:00:10", "02-03 08:00:00", "02-03 08:00:20"]
    log = read(
        "".join(
            f"2031-{time} step {step} loss 0.{9 - step}\n"
            for time, step in zip(times, (1, 5, 4, 6), strict=True)
        )
    )
    assert column(log, "train_iter", "elapsed") == [0, 20, 20, 40]
    assert column(log, "train_iter", "timestamp") == []


def test_check_quotes_the_crash_in_a_slurm_jobs_output(tmp_path, capsys):
    lines = ["Loading module cuda/12.1", "1: train.py:12: UserWarning: 2 workers are too few"]
    lines += [
        f"{rank}: step {step}/500 loss {2 - step / 500 + rank / 99:.3f}"
        for step in range(10, 210, 10)
        for rank in (0, 1)
    ]
    lines += ["1: Traceback (most recent call last):", '1:   File "train.py", line 9, in <module>']
    lines += ["1: RuntimeError: CUDA out of memory.", "srun: error: node7: task 1: Exited with exit code 1"]
    (tmp_path / "slurm-4411.out").write_text("\n".join(lines) + "\n")
    assert main(["check", str(tmp_path / "slurm-4411.out")]) == 1
    assert "crashed at step 200: RuntimeError: CUDA out of memory" in capsys.readouterr().out


def test_a_crash_after_the_last_log_point_is_no_finish(read):
    traceback = (
        'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\nOSError: disk full\n'
    )
    assert read(steps(range(0, 401, 100), 500) + traceback).check().status == "crashed"


def test_a_loss_that_stays_nan_has_diverged(read):
    log = read(steps(range(1, 30), 500) + "".join(f"step {step}/500 loss nan\n" for step in range(30, 60)))
    assert log.check().status == "diverged"


@pytest.mark.parametrize(("last", "status"), [(400, "finished"), (300, "stopped")])
def test_an_export_keeps_the_status(tmp_path, last, status):
    (tmp_path / "job.out").write_text(steps(range(0, last + 1, 100), 500))
    main(["export", str(tmp_path / "job.out"), "-o", str(tmp_path / "job.jsonl")])
    assert read_log(tmp_path / "job.jsonl").check(stale=0).status == status
