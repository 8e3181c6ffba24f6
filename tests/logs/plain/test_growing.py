"""A file that is read while it grows gives the records of the whole file."""

import pytest

from meters.logs._follow import LogFollower
from meters.logs._read.options import ReadOptions, checked_patterns
from meters.logs._read.reader import LogReader
from tests.logs.plain.helpers import by_epoch, records_from

EPOCHS = range(1, 9)
LOGS = {
    "steps": by_epoch(
        *(f"step {{e}}{n}/100 loss {{t}}{n}" for n in range(10)), "val loss {v}", epochs=EPOCHS
    ),
    "headings": by_epoch(
        "Epoch {e}/8", *(f"[{n}/10] loss {{t}}{n}" for n in range(10)), "val loss {v}", epochs=EPOCHS
    ),
    "no counter": by_epoch(
        *(f"Epoch {{e}} loss {{t}}{n}" for n in range(10)), "Epoch {e} val acc {a}", epochs=EPOCHS
    ),
    "bars": by_epoch(
        "Epoch {e}/8",
        *(f"{n}/10 [====>.......] - ETA: 1s - loss: {{t}}{n}" for n in range(1, 10)),
        "10/10 [============] - 1s 2ms/step - loss: {t} - val_loss: {v}",
        epochs=EPOCHS,
    ),
}


def follow(path, text, options):
    """Polls in the middle of each line. Gives the records, and how often those given out were withdrawn."""
    reader, records, rereads = LogReader(str(path), options), [], 0
    for end in [*(at - 3 for at, char in enumerate(text) if char == "\n"), len(text)]:
        with path.open("a") as file:
            file.write(text[file.tell() : end])
        for _ in range(2):
            if reader.must_reopen():
                reader, records, rereads = LogReader(str(path), options), [], rereads + bool(records)
            records += records_from(reader, final=False)
    return records, rereads


@pytest.mark.parametrize(
    ("name", "pattern"),
    [*((name, None) for name in LOGS), ("no counter", r"Epoch (?P<epoch>\d+) loss (?P<loss>\S+)")],
)
def test_polls_add_up_to_the_whole_file_with_few_rereads(tmp_path, name, pattern):
    path, options = tmp_path / "job.out", ReadOptions(patterns=checked_patterns(pattern))
    records, rereads = follow(path, LOGS[name], options)
    assert len(records) >= 16
    assert records == records_from(LogReader(str(path), options), final=True)
    assert rereads <= 3


def test_watch_shows_the_position_of_a_running_job(tmp_path):
    path = tmp_path / "job.out"
    path.write_text("step 1/9 loss 0.9\nstep 2/9 loss 0.8\n")
    follower = LogFollower(str(path))
    assert follower.poll(None).position.step == 2
    with path.open("a") as file:
        file.write("step 3/9 loss 0.7\nstep 4/9 loss 0.")
    view = follower.poll(None)
    assert (view.status, view.position.step, list(view.losses)) == ("running", 3, [0.9, 0.8, 0.7])


def test_watch_follows_a_bar_over_the_whole_run_state_by_state(tmp_path):
    text = "".join(f"{n}0%|##  | {n}/10 [00:0{n}<00:09, 1.0it/s, loss=0.{n}]\n" for n in range(1, 10))
    records, rereads = follow(tmp_path / "job.out", text, ReadOptions())
    assert ([each["step"] for each in records if "loss" in each], rereads) == (list(range(1, 9)), 0)
