"""`meters watch` on a folder whose files come and grow."""

import json
from collections import Counter

import pytest

from meters.logs._files.byte_reader import ByteReader
from meters.logs._watch import LogWatcher


def append(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        file.write(text)


def ours(*steps):
    return "".join(
        json.dumps({"_type": "train_iter", "_v": 1, "step": n, "loss": 9 / n}) + "\n" for n in steps
    )


def printed(*steps):
    return "".join(f"iter {n}: loss {9 / n:.4f}, time 20.00ms, mfu 1.00%\n" for n in steps)


def save_checkpoint(folder, step):
    history = [{"epoch": step / 100, "step": step, "loss": 9.5 / step, "learning_rate": 0.1}]
    append(folder / f"checkpoint-{step}/trainer_state.json", json.dumps({"log_history": history}, indent=2))
    append(folder / f"checkpoint-{step}/config.json", '{"width": 8}')


@pytest.fixture
def watcher(tmp_path):
    return LogWatcher([str(tmp_path)], None)


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, note = Counter(), ByteReader._record_read

    def record(reader, data):
        sizes[reader.name] += len(data)
        note(reader, data)

    monkeypatch.setattr(ByteReader, "_record_read", record)
    return sizes


def test_a_new_checkpoint_has_no_log_read_again(tmp_path, watcher, bytes_read):
    logs = [tmp_path / name / "stats.jsonl" for name in "ab"]
    for step in (1, 2, 3):
        for log in logs:
            append(log, ours(step))
        save_checkpoint(tmp_path / "a", step)
        assert {name: view.position.step for name, view in watcher.poll().items()} == {"a": step, "b": step}
    assert [bytes_read[str(log)] for log in logs] == [log.stat().st_size for log in logs]


def test_a_growing_file_of_samples_is_neither_shown_nor_read_at_each_poll(tmp_path, watcher, bytes_read):
    append(tmp_path / "run/stats.jsonl", ours(1))
    samples = "".join(json.dumps({"step": 1, "prompt": f"p{n}", "reward": 1.0}) + "\n" for n in range(100))
    append(path := tmp_path / "run/generations.jsonl", samples)
    assert list(watcher.poll()) == ["run"]
    before = bytes_read[str(path)]
    append(path, samples.partition("\n")[0] + "\n")
    assert (list(watcher.poll()), bytes_read[str(path)]) == (["run"], before)


def test_a_table_that_was_only_a_header_is_judged_by_its_rows(tmp_path, watcher):
    append(tmp_path / "run/stats.jsonl", ours(1))
    append(tmp_path / "run/val.csv", "epoch,id,pred\n")
    watcher.poll()
    append(tmp_path / "run/val.csv", "".join(f"1,{n},0.5\n" for n in range(9)))
    assert list(watcher.poll()) == ["run"]


def test_an_output_joins_once_it_has_records(tmp_path, watcher):
    append(tmp_path / "a/stats.jsonl", ours(1))
    append(tmp_path / "b/train.txt", "Loading the data\n")
    assert list(watcher.poll()) == ["a"]
    append(tmp_path / "b/train.txt", printed(1, 2))
    assert [view.position.step for view in watcher.poll().values()] == [1, 2]


def test_a_runs_output_is_not_shown_but_its_crash_is(tmp_path, watcher):
    append(tmp_path / "run/stats.jsonl", ours(1, 2, 3, 4))
    append(tmp_path / "run/job.out", printed(1, 2, 3))
    assert {name: view.status for name, view in watcher.poll().items()} == {"run": "running"}
    append(tmp_path / "run/job.out", "Traceback (most recent call last):\nMemoryError: no room\n")
    [view] = watcher.poll().values()
    assert (view.status, view.findings[-1].message) == ("crashed", "crashed at step 4: MemoryError: no room")


def test_a_link_to_the_latest_run_names_none(tmp_path, watcher):
    for name in ("run1", "run2"):
        append(tmp_path / name / "stats.jsonl", ours(1))
    (tmp_path / "latest").symlink_to("run2")
    assert list(watcher.poll()) == list(LogWatcher([str(tmp_path / "*")], None).poll()) == ["run1", "run2"]


def test_a_folder_without_a_log_is_waited_for(tmp_path, watcher):
    append(tmp_path / "notes.txt", "A sweep.\n")
    assert [view.status for view in watcher.poll().values()] == ["waiting"]
