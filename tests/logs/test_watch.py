import io
import json
import math

import pytest
from rich.console import Console
from torch.utils.tensorboard import SummaryWriter

from meters._cli import main, watch
from meters._health.monitor import Monitor
from meters.logs import _follow
from meters.logs._files import byte_reader
from meters.logs._follow import LogFollower
from meters.logs._read.reader import LogReader
from meters.logs._watch import LogWatcher
from tests.logs.samples import FILES
from tests.support import write_run


def line(step, loss=1.0):
    return json.dumps({"_type": "train_iter", "_v": 1, "step": step, "loss": loss, "dt": 0.5}) + "\n"


def append(path, text):
    with open(path, "ab") as file:
        file.write(text.encode())


def test_it_waits_reads_only_what_is_new_and_survives_a_torn_line(tmp_path, monkeypatch):
    sizes, note = [], byte_reader.ByteReader._record_read
    monkeypatch.setattr(
        byte_reader.ByteReader, "_record_read", lambda self, data: sizes.append(len(data)) or note(self, data)
    )
    follower = LogFollower(str(path := tmp_path / "log"))
    assert follower.poll(None).status == "waiting"
    append(path, line(1) + line(2) + line(3)[:30])
    view = follower.poll(None)
    assert (view.status, view.position.step, view.note, view.step_time) == ("running", 2, "", 0.5)
    append(path, line(3)[30:])
    assert follower.poll(None).losses == [1, 1, 1]
    assert sum(sizes) == path.stat().st_size


@pytest.mark.parametrize("steps", [1, 9])
def test_a_replaced_file_is_read_again(tmp_path, steps):
    (path := tmp_path / "log").write_text("".join(map(line, range(1, 6))))
    follower = LogFollower(str(path))
    follower.poll(None)
    path.write_text("".join(line(step, 2.0) for step in range(1, steps + 1)))
    assert follower.poll(None).losses == [2] * steps
    path.unlink()
    assert follower.poll(None).status == "waiting"


@pytest.mark.parametrize("name", [name for name in FILES if name not in ("a late epoch 0", "mmcv by steps")])
def test_a_file_followed_as_it_grows_ends_as_one_read_at_once(tmp_path, name):
    text, follower = FILES[name][0] + "\n", LogFollower(str(path := tmp_path / "log"))
    for start in range(0, len(text), 7):
        append(path, text[start : start + 7])
        view = follower.poll(None)
    whole = LogFollower(str(path)).poll(None)
    assert whole.status != "waiting"
    assert (view.status, view.position, str(view.losses)) == (whole.status, whole.position, str(whole.losses))


def test_events_are_followed(tmp_path):
    with SummaryWriter(tmp_path) as writer:
        reader = LogReader(str(tmp_path))
        for step in (1, 2):
            writer.add_scalar("loss", 0.5, step)
            writer.flush()
            blocks = [block for chunk in reader.read(final=False) for block in chunk.blocks]
            assert [block.columns["step"].tolist() for block in blocks] == [[step]]


def test_a_run_that_starts_later_joins_a_watched_folder(tmp_path):
    write_run(tmp_path / "a/stats.jsonl")
    watched = LogWatcher([str(tmp_path)], None)
    assert [view.status for view in watched.poll().values()] == ["finished"]
    write_run(tmp_path / "b/stats.jsonl", [0])
    assert {name: view.status for name, view in watched.poll().items()} == {"a": "finished", "b": "running"}


def test_off_a_terminal_it_prints_a_line_for_each_change(tmp_path, capsys, monkeypatch):
    changes = [line(10), "", line(20) + "RuntimeError\nKilled\n"]

    def sleep(seconds):
        if not changes:
            raise KeyboardInterrupt
        append(tmp_path / "a.log", changes.pop(0))

    monkeypatch.setattr(watch.time, "sleep", sleep)
    assert main(["watch", str(tmp_path / "a.log")]) == 0
    assert [each.partition(", age")[0] for each in capsys.readouterr().out.splitlines()] == [
        "a.log: waiting, the file doesn't exist yet",
        "a.log: running, step 10, loss 1",
        "a.log: crashed, step 20, loss 1, 500 ms/it",
        "a.log: crashed at step 20: Killed",
    ]


def test_the_small_curve():
    assert watch.sparkline([8, 8, 1, 1, math.nan, math.nan], 3) == "█▁!"


@pytest.mark.parametrize("width", [60, 80, 140])
def test_the_screen_fits_its_width_and_cuts_no_figure(tmp_path, width):
    for name in ("first", "second"):
        write_run(tmp_path / name / "stats.jsonl", [0])
    console = Console(width=width, file=io.StringIO())
    console.print(watch._screen(LogWatcher([str(tmp_path)], None).poll(), width))
    _, _, row = console.file.getvalue().splitlines()
    assert row.split()[:4] == ["second", "running", "epoch", "1/3"]
    assert ("…" in row, "█" in row) == (False, True)


def test_a_backlog_is_judged_a_page_at_a_time(tmp_path, monkeypatch):
    sizes, add_batch = [], Monitor.add_batch
    monkeypatch.setattr(
        Monitor, "add_batch", lambda self, batch: sizes.append(len(batch.index)) or add_batch(self, batch)
    )
    monkeypatch.setattr(byte_reader, "CHUNK", 4096)
    monkeypatch.setattr(_follow, "PAGE_SIZE", 500)
    append(tmp_path / "log", "".join(line(step, 50.0 if step == 2500 else 1.0) for step in range(1, 5001)))
    view = LogFollower(str(tmp_path / "log")).poll(None)
    assert [(each.kind, each.step) for each in view.findings] == [("spike", 2500)]
    assert (sum(sizes), len(view.losses)) == (5000, 2000)
    assert max(sizes) < 700


def test_a_restart_is_judged_again_once_its_log_period_shows(tmp_path):
    append(
        path := tmp_path / "log", "".join(line(step, 50.0 if step == 12 else 1.0) for step in range(1, 200))
    )
    follower = LogFollower(str(path))
    append(path, line(100))  # By the period so far, a resume from step 99.
    assert [each.kind for each in follower.poll(None).findings] == ["spike"]
    append(path, line(200))  # It was a new run's first record.
    assert follower.poll(None).findings == []
