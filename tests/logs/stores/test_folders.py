"""What a folder's search takes for a run, and how much it reads to find out."""

import json
import os
import random

import pytest

from meters import MetersWarning, read_log, read_runs
from meters._cli import main
from meters.logs import Log, Runs
from meters.logs._files.byte_reader import ByteReader
from meters.logs._watch import LogWatcher
from tests.support import quiet, write_run

TRACEBACK = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\nMemoryError: no room\n'
PROSE = "The answer to step 2 is that the loss of the ship was {} tons."


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def loss_at(step):
    return 5 / (1 + step / 7)


def ours(steps, loss=loss_at):
    return json_lines({"_type": "train_iter", "_v": 1, "step": step, "loss": loss(step)} for step in steps)


def printed(steps, loss=loss_at):
    return "".join(f"iter {step}: loss {loss(step):.4f}, time 20.00ms, mfu 1.00%\n" for step in steps)


def state(steps, loss=loss_at):
    history = [
        {"epoch": step / 1000, "step": step, "loss": loss(step), "learning_rate": 0.1} for step in steps
    ]
    return json.dumps({"global_step": max(steps, default=1), "log_history": history}, indent=2)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


def files_read(folder):
    return [os.path.relpath(log.summary()["files"][0], folder) for log in read_runs(folder).values()]


@pytest.mark.parametrize(
    "others",
    [
        {"checkpoint-20/trainer_state.json": state([10, 20], lambda step: 99.0)},
        {"checkpoint-20/trainer_state.json": state([10, 20]), "trainer_state.json": state([25, 50], float)},
        {"saved/checkpoint-40/trainer_state.json": state([20, 40], lambda step: 1.03 * loss_at(step))},
        {"lr0.1.txt": printed(range(0, 45, 5))},
        {"lr0.1.txt": printed(range(9, 50, 10), lambda step: loss_at(step + 1))},
        {"slurm-4411.out": printed(range(5, 50, 5), lambda step: 0.98 * loss_at(step))},
        {"../slurm-4411.out": printed(range(5, 50, 5)), "train.log": printed(range(10, 50, 10))},
    ],
    ids=["checkpoint", "final state", "state below", "rounded", "from 0", "other mean", "two outputs"],
)
def test_a_runs_by_products_are_no_further_runs(tmp_path, others):
    write(tmp_path / "run", {"stats.jsonl": ours(range(1, 51))} | others)
    assert files_read(tmp_path) == ["run/stats.jsonl"]
    assert read_log(tmp_path).counts == {"train_iter": 50}


@pytest.mark.parametrize(
    "others",
    [
        {"baseline.log": printed(range(5, 50, 5), lambda step: 0.98 * loss_at(step))},
        {"slurm-4411.out": printed(range(5, 50, 5), lambda step: 2 * loss_at(step))},
        {"ablation.log": printed(range(5, 50, 5), lambda step: loss_at(min(step, 30)))},
        {"../other/checkpoint-20/trainer_state.json": state([10, 20])},
        {"again.jsonl": ours(range(1, 51))},
    ],
    ids=["similar", "other losses", "same start", "other folder", "same kind"],
)
def test_another_run_nearby_stays_one(tmp_path, others):
    write(tmp_path / "run", {"stats.jsonl": ours(range(1, 51))} | others)
    assert len(read_runs(tmp_path)) == 2


def test_several_similar_outputs_are_not_all_one_logs(tmp_path):
    seeds = {
        f"seed{n}/train.log": printed(range(5, 50, 5), lambda x, n=n: loss_at(x) + n / 50) for n in (1, 2)
    }
    write(tmp_path, {"baseline.jsonl": ours(range(1, 51))} | seeds)
    assert len(read_runs(tmp_path)) == 3


def test_a_crash_goes_to_the_run_whose_losses_the_output_has(tmp_path):
    runs = {f"{n}/stats.jsonl": ours(range(1, 51), lambda x, n=n: loss_at(x) + n / 3000) for n in (0, 1)}
    output = printed(range(1, 51), lambda step: loss_at(step) + 1 / 3000) + TRACEBACK
    write(tmp_path, runs | {"slurm-1.out": output})
    assert {name: log.check().status for name, log in read_runs(tmp_path).items()} == {
        "0": "running",
        "1": "crashed",
    }


def test_a_crash_in_the_output_is_the_runs(tmp_path):
    write(tmp_path, {"stats.jsonl": ours(range(1, 51)), "job.out": printed(range(5, 50, 5)) + TRACEBACK})
    assert str(read_log(tmp_path).check()) == "crashed\n  crashed at step 50: MemoryError: no room"


def test_an_earlier_attempts_crash_is_not(tmp_path):
    write(tmp_path, {"stats.jsonl": ours(range(1, 51)), "job.out": printed(range(5, 30, 5)) + TRACEBACK})
    assert read_log(tmp_path).check().status == "running"


def table(steps, loss=loss_at):
    return "step,loss\n" + "".join(f"{step},{loss(step)}\n" for step in steps)


def plain(steps, loss=loss_at):
    return "".join(f"step {step} | loss {loss(step):.2f}\n" for step in steps)


def statuses(folder):
    return {name: log.check(stale=0).status for name, log in read_runs(folder).items()}


@pytest.mark.parametrize("write_log", [table, plain])
def test_an_old_checkpoint_hides_no_log_that_goes_further(tmp_path, write_log):
    later = write_log(range(10, 160, 10), lambda step: loss_at(step) if step < 100 else float("nan"))
    write(tmp_path, {"checkpoint-50/trainer_state.json": state(range(10, 60, 10)), "train.log": later})
    assert list(statuses(tmp_path).values()) == ["diverged"]


def test_among_seeds_that_print_alike_a_crash_goes_by_the_name_or_to_none(tmp_path):
    seeds = {f"seed{n}.csv": table(range(1, 20), lambda x, n=n: loss_at(x) + n / 1e6) for n in range(3)}
    write(tmp_path / "named", seeds | {"seed1.log": plain(range(1, 20)) + TRACEBACK})
    assert statuses(tmp_path / "named") == {"seed0": "ended", "seed1": "crashed", "seed2": "ended"}
    write(tmp_path / "unnamed", seeds | {"slurm-1.out": plain(range(1, 20)) + TRACEBACK})
    assert [name for name, x in statuses(tmp_path / "unnamed").items() if x == "crashed"] == ["slurm-1.out"]


def test_a_similar_log_from_long_ago_is_another_run(tmp_path):
    output = plain(range(1, 20), lambda step: 0.95 * loss_at(step)) + TRACEBACK
    write(tmp_path, {"old/metrics.csv": table(range(1, 20)), "train.log": output})
    os.utime(tmp_path / "old/metrics.csv", (1e9, 1e9))
    assert statuses(tmp_path) == {"old": "ended", "train.log": "crashed"}


def test_a_longer_table_with_the_same_seed_is_another_run(tmp_path):
    short = json_lines({"step": step, "loss": loss_at(step)} for step in range(1, 10))
    write(tmp_path, {"short.jsonl": short, "long.csv": table(range(1, 20))})
    assert len(read_runs(tmp_path)) == 2


def test_a_crash_before_the_last_epoch_is_an_earlier_attempts(tmp_path):
    output = plain(range(1, 10)).replace("step", "epoch") + TRACEBACK
    write(tmp_path, {"metrics.csv": table(range(1, 11)).replace("step", "epoch"), "slurm-1.out": output})
    assert list(statuses(tmp_path).values()) == ["ended"]


def test_a_folder_with_one_log_beside_printed_ones_is_that_run(tmp_path):
    ranks = {f"log_rank{n}.txt": plain(range(1, 20), lambda x, n=n: (n + 2) * loss_at(x)) for n in range(3)}
    write(tmp_path, {"metrics.csv": table(range(1, 20))} | ranks)
    assert read_log(tmp_path).summary()["format"] == "CSV"


def test_watch_parts_two_logs_that_only_began_alike(tmp_path):
    watcher = LogWatcher([str(tmp_path)], None)
    write(tmp_path, {"a.csv": table(range(1, 6)), "b.log": plain(range(1, 6))})
    assert len(watcher.poll()) == 1
    write(
        tmp_path, {"a.csv": table(range(1, 20)), "b.log": plain(range(1, 20), lambda x: loss_at(x) + (x > 5))}
    )
    watcher.poll()
    assert len(watcher.poll()) == 2


ROWS = range(3000)
NO_LOGS = {
    "generations.jsonl": json_lines({"step": n, "prompt": PROSE.format(n), "reward": 0.5} for n in ROWS),
    "rollouts.jsonl": json_lines({"step": n // 8, "said": PROSE.format(n), "acc": 1.0} for n in ROWS),
    "train.jsonl": json_lines({"text": PROSE.format(n) + TRACEBACK, "loss_mask": [1]} for n in ROWS) + '{"te',
    "tokens.jsonl": json_lines([n, n] for n in ROWS),
    "data.json": json.dumps([{"question": PROSE.format(n), "step": n} for n in ROWS], indent=2),
    "epoch3.csv": "epoch,id,label,pred,loss\n" + "".join(f"3,{n},1,0,0.{n}\n" for n in ROWS),
    "test.csv": "id,text\n" + "".join(f'{n},"a\n{{""loss"": 1.5"\n' for n in ROWS),
    "payments.tsv": "step\tamount\n" + "".join(f"{n // 50}\t{n}.5\n" for n in ROWS),
    "corpus.txt": (PROSE + "\n") * 30_000,
    "predictions.jsonl": "",
}


@pytest.mark.parametrize("name", NO_LOGS)
def test_a_file_of_samples_is_passed_over_unread(tmp_path, name):
    write(tmp_path, {"stats.jsonl": ours([1, 2]), name: NO_LOGS[name]})
    sizes = []
    runs = Runs(tmp_path, sizes.append)
    assert (len(runs), runs.problems, sum(sizes)) == (1, [], len(ours([1, 2])))


LOGS = {
    "rare-metric.csv": "epoch,fid\n1,30.5\n2,20.5\n",
    "no-step.csv": "epoch,loss\n" + "1,0.5\n" * 9 + "2,0.4\n" * 9,
    "folds.csv": "fold,epoch,kappa\n" + "".join(f"{fold},{n},0.5\n" for fold in range(5) for n in (1, 2)),
    "titled.csv": "My results\n\nEpoch;Loss\n1;0,5\n2;0,4\n",
    "quotes.jsonl": json_lines({"step": n, "loss": 0.5, "text": PROSE.format(n)} for n in range(9)),
    "long.jsonl": json_lines({"step": n // 9, "tag": f"k{n % 9}", "value": 0.5} for n in range(90)),
    "dated.csv": "time,epoch,loss\n"
    + "".join(f"Mon Jan 1 10:00:{n:02} 2024,{n // 9 + 1},0.5\n" for n in range(50)),
    "metrics.jsonl": json_lines({"step": n, "reward": 0.5, "completion": PROSE.format(n)} for n in range(9)),
    "history.json": json.dumps({"loss": [2.0, 1.0], "val_loss": [3.0, 2.0]}),
    "layers.jsonl": json_lines({"layer": n, "width": 8} for n in range(20_000))
    + json_lines({"step": n, "fid": 0.5} for n in range(9)),
    "late.txt": "width: 512\n" * 300_000 + printed(range(9)),
    "slurm-1.out": "width: 512\n" * 120_000 + printed(range(9)) + "saved\n" * 300_000,
}


@quiet
@pytest.mark.parametrize("name", LOGS)
def test_an_unusual_log_is_still_found(tmp_path, name):
    write(tmp_path, {name: LOGS[name]})
    assert set(files_read(tmp_path)) == {name}


def test_a_file_of_samples_is_read_if_it_is_named(tmp_path):
    write(tmp_path, {"generations.jsonl": NO_LOGS["generations.jsonl"]})
    assert read_log(tmp_path / "generations.jsonl").counts == {"train_iter": len(ROWS)}


def test_links_name_no_run_and_loops_lose_none(tmp_path):
    write(
        tmp_path,
        {
            "other/stats.jsonl": ours([1]),
            "sweep/run1/stats.jsonl": ours([1]),
            "sweep/run2/stats.jsonl": ours([2]),
        },
    )
    links = {
        "latest": "run2",
        "a.jsonl": "run1/stats.jsonl",
        "self": "self",
        "val": "val",
        "run1/up": "../..",
    }
    links |= {
        "run1/ping.log": "pong.log",
        "run1/pong.log": "ping.log",
        "run1/events.out.tfevents.1": "../self",
    }
    for link, target in links.items():
        (tmp_path / "sweep" / link).symlink_to(target)
    assert list(read_runs(tmp_path / "sweep")) == ["run1", "run2"]
    assert list(read_runs(tmp_path / "sweep/[lr]*/stats.jsonl")) == ["run1", "run2"]


def test_a_link_to_a_run_elsewhere_is_followed(tmp_path):
    write(tmp_path, {"scratch/stats.jsonl": ours([1]), "sweep/a/stats.jsonl": ours([2])})
    (tmp_path / "sweep/b").symlink_to(tmp_path / "scratch")
    assert list(read_runs(tmp_path / "sweep")) == ["a", "b"]


@pytest.mark.parametrize("header", [b"PK\3\4", b"\0" * 8 + b'{"layer":[0,1],' * 20_000], ids=["zip", "JSON"])
def test_a_model_is_refused_from_its_first_megabyte(tmp_path, header):
    write(tmp_path, {"model.pt": header + random.Random(0).randbytes(2**23)})
    sizes = []
    with pytest.raises(ValueError, match="is a binary file"):
        Log(tmp_path / "model.pt", sizes.append)
    assert sum(sizes) < 2**21


@quiet
@pytest.mark.parametrize(
    "start",
    [
        b"\0" * 2**21,
        random.Random(0).randbytes(2**18) + b"\n" + b"text\n" * 99_999,
        "训练配置\n".encode("gbk") * 2**17,
    ],
    ids=["NULs", "some bytes", "GBK"],
)
def test_a_log_that_only_starts_like_a_binary_file_is_read(read, start):
    assert read(start + ours([1, 2]).encode()).counts == {"train_iter": 2}


@pytest.mark.parametrize("keys", [("cells", "nbformat"), ("nbformat", "cells"), ("metadata", "cells")])
def test_a_notebook_is_refused(read, keys):
    outputs = [{"text": (printed(range(9)) + "Fatal Python error: Aborted\n").splitlines(keepends=True)}]
    parts = {"cells": [{"outputs": outputs}], "nbformat": 4, "metadata": {"kernelspec": {}}}
    with pytest.raises(ValueError, match="is a notebook, not a log"):
        read(json.dumps({key: parts[key] for key in keys}, indent=1))


def test_a_traceback_without_records_is_no_crashed_run(tmp_path, capsys):
    write(tmp_path, {"job.err": TRACEBACK})
    with pytest.warns(MetersWarning, match="has no records, and ends in a crash: MemoryError"):
        log = read_log(tmp_path / "job.err")
    for judge in (log.summary, log.check):
        with pytest.raises(ValueError, match="no log; it quotes MemoryError: no room"):
            judge()
    assert main(["check", str(tmp_path / "job.err")]) == 2
    assert main(["watch", "--once", str(tmp_path / "job.err")]) == 0
    assert "crashed" not in capsys.readouterr().out.replace(str(tmp_path), "")


def test_an_old_traceback_beside_a_run_is_passed_over(tmp_path):
    write(tmp_path, {"stats.jsonl": ours([1]), "server.log": TRACEBACK + "GET / 200\n" * 500})
    assert read_runs(tmp_path).problems == []


@pytest.fixture
def two_runs(tmp_path):
    return [write_run(tmp_path / name / "stats.jsonl") for name in "ab"]


@pytest.fixture
def bytes_read(monkeypatch):
    sizes, note = [], ByteReader._record_read
    monkeypatch.setattr(
        ByteReader, "_record_read", lambda self, data: sizes.append(len(data)) or note(self, data)
    )
    return sizes


def test_a_list_of_folders_is_read_once_and_gives_its_files_table(two_runs, bytes_read):
    table = read_log([path.parent for path in two_runs]).to_pandas()
    assert sum(bytes_read) == sum(path.stat().st_size for path in two_runs)
    assert list(table["file"]) == [str(path) for path in two_runs for _ in path.read_text().splitlines()]
    assert list(table["line"][-2:]) == [len(table) / 2 - 1, len(table) / 2]


def test_a_run_that_is_found_twice_is_read_once(tmp_path, two_runs, bytes_read):
    assert list(read_runs([tmp_path, tmp_path / "a", two_runs[1]])) == ["a", "b"]
    assert sum(bytes_read) == sum(path.stat().st_size for path in two_runs)


def test_validate_reads_a_folders_log_once(tmp_path, two_runs, bytes_read):
    write(tmp_path, {"a/notes.txt": "A run.\n"})
    assert main(["validate", str(tmp_path / "a")]) == 0
    assert sum(bytes_read) < 1.1 * two_runs[0].stat().st_size


def test_a_pattern_passes_over_the_files_that_it_does_not_match(tmp_path):
    write(tmp_path, {"a/job.out": "at 1: 0.5\nat 2: 0.25\n", "a/setup.log": "Installing\n"})
    runs = read_runs(tmp_path, pattern=r"at (?P<step>\d+): (?P<loss>\S+)")
    assert ([log.counts for log in runs.values()], runs.problems) == ([{"train_iter": 2}], [])
