"""What the page says before any script has run."""

import os
import re
import sys
from datetime import datetime, timezone
from pathlib import Path

import pytest
from scipy import stats

from meters._cli import main
from tests.report.support import report, rows_of, run, section, text_of, write, write_sweep

# The luckiest seed has 0.3, and the best mean 0.1.
LUCKY = {0.1: [10.0, 11.0, 12.0], 0.3: [5.0, 20.0, 26.0], 0.01: [30.0, 31.0, 32.5]}


def summary_of(logs, *options):
    return text_of(section(report(logs, *options), "summary"))


def test_a_setting_wins_and_not_the_luckiest_seed(tmp_path):
    page = report(write_sweep(tmp_path / "sweep", LUCKY))
    summary = text_of(section(page, "summary"))
    assert "optim/lr=0.1 has the lowest mean top1_err, 11 ± 1 over 3 runs." in summary
    assert "can't tell it from optim/lr=0.3. 1 other setting is worse, with 95% confidence." in summary
    first, *others = rows_of(section(page, "runs"))
    assert (first["run"], first["place"], first["its setting is"]) == ("lr0.3/seed0", "1", "inconclusive")
    assert [row["run"] for row in others if "★" in row["its setting is"]] == [
        f"lr0.1/seed{n}" for n in range(3)
    ]


def test_each_setting_has_its_mean_spread_count_verdict_and_interval(tmp_path):
    rows = rows_of(section(report(write_sweep(tmp_path / "sweep", LUCKY)), "summary"))
    assert [[row[name] for name in ("setting", "verdict", "mean", "std", "runs")] for row in rows] == [
        ["optim/lr=0.1", "★ best", "11", "1", "3"],
        ["optim/lr=0.3", "inconclusive", "17", "11", "3"],
        ["optim/lr=0.01", "worse", "31.17", "1.3", "3"],
    ]
    low, high = stats.ttest_ind(LUCKY[0.01], LUCKY[0.1], equal_var=False).confidence_interval()
    assert rows[2]["behind the best by"] == f"{low:.3g} to {high:.3g}"


@pytest.mark.parametrize(
    ("bests", "said"),
    [
        (
            {0.1: [10, 11], 0.3: [40, 41]},
            "lr=0.1 is best: top1_err 10.5 ± 0.71 over 2 runs. The other setting is worse",
        ),
        (
            {0.1: [10, 12], 0.3: [12, 10]},
            "optim/lr=0.1 and optim/lr=0.3 tie for the lowest mean top1_err, 11.",
        ),
        ({0.1: [10, 12, 14]}, "top1_err is 12 ± 2 over 3 runs of one setting."),
        (
            {0.1: [10, 11, None], 0.3: [40, 41]},
            "3 runs with optim/lr=0.1, 1 is left out of its mean: 1 diverged.",
        ),
        (
            {0.1: [10], 0.3: [40]},
            "lr0.1 has the lowest top1_err, 10, of the 2 finished runs that report it. Single",
        ),
        (
            {0.1: [10], 0.3: [10], 1: [50]},
            "lr0.1 and lr0.3 tie for the lowest top1_err, 10, of the 3 finished runs",
        ),
        ({0.1: [10], 0.3: [40], 1: [None]}, "lr1 (diverged, 1) did better, but didn't finish."),
    ],
    ids=["clear", "tie", "one setting", "left out", "single seeds", "tied runs", "unfinished"],
)
def test_the_headline_claims_what_the_runs_show(tmp_path, bests, said):
    assert said in summary_of(write_sweep(tmp_path / "sweep", bests))


def test_a_setting_whose_runs_all_diverged_is_listed_without_a_mean(tmp_path):
    page = report(write_sweep(tmp_path / "sweep", {0.1: [10, 11], 1: [None, None]}))
    last = rows_of(section(page, "summary"))[-1]
    assert (last["setting"], last["runs"], last["left out"]) == ("optim/lr=1", "0", "2 diverged")
    assert "★" not in section(page, "summary")


def test_the_group_can_be_named(tmp_path, capsys):
    sweep = write_sweep(tmp_path / "sweep", LUCKY)
    summary = summary_of(sweep, "--group", "seed")
    assert "seed=0 has the lowest mean top1_err, 15 ± 13 over 3 runs." in summary
    assert "which differ in optim/lr." in summary
    assert main(["report", str(sweep), "--group", "speed", "-o", str(tmp_path / "x.html")]) == 2
    assert "'speed' is not a setting of these runs" in capsys.readouterr().err
    assert not (tmp_path / "x.html").exists()


def test_many_swept_settings_give_a_short_name_and_columns(tmp_path):
    for name, value in (("wide", 1), ("deep", 2)):
        for seed in range(2):
            config = {f"option_{n}": value for n in range(9)} | {"seed": seed}
            write(tmp_path / f"sweep/{name}-seed{seed}.jsonl", run(config, best=10.0 * value + seed))
    first = rows_of(section(report(tmp_path / "sweep"), "summary"))[0]
    assert (first["setting"], first["mean"], first["option_8"]) == ("wide-*", "10.5", "1")


def test_unlike_runs_have_no_best_of_all(tmp_path):
    for name, best in (("a", 10), ("b", 20)):
        write(tmp_path / f"mixed/{name}.jsonl", run(best=best))
    (tmp_path / "mixed/c.csv").write_text("epoch,loss,val_loss\n0,2,3\n1,1,2\n")
    (tmp_path / "mixed/d.txt").write_text(
        "step 1: train loss 4.0, val loss 4.5\nstep 2: train loss 3.0, val loss 3.5\n"
    )
    page = report(tmp_path / "mixed")
    summary = text_of(section(page, "summary"))
    assert "These runs measure 2 different things, so no run is the best of all." in summary
    assert "Runs of different tools report loss." in summary
    assert "lowest loss" not in summary
    places = [(row["measure"], row["place"]) for row in rows_of(section(page, "runs"))]
    assert sorted(places) == [("loss", "1"), ("loss", "2"), ("top1_err", "2"), ("top1_err", "★ 1")]


@pytest.mark.skipif("METERS_FORMAT_CORPUS" not in os.environ, reason="needs the public logs")
def test_the_public_logs_have_no_best_of_all(tmp_path):
    folder = Path(os.environ["METERS_FORMAT_CORPUS"].split(os.pathsep)[0])
    assert main(["report", str(folder), "--stale", "0", "-o", str(tmp_path / "x.html")]) == 0
    assert "so no run is the best of all" in text_of(section(tmp_path / "x.html", "summary"))


def test_a_stopped_run_says_so_wherever_it_appears(tmp_path):
    write(tmp_path / "runs/short.jsonl", run(epochs=2, train=lambda step: {"dt_data": 0.01}))
    write(tmp_path / "runs/whole.jsonl", run())
    page = report(tmp_path / "runs")
    assert "1 stopped" in text_of(section(page, "summary"))
    findings = text_of(section(page, "findings"))
    assert "short stopped stopped at step 200" in findings
    assert "No rule found anything in the other run." in findings
    for name in ("runs", "time"):
        assert {row["run"]: row["status"] for row in rows_of(section(page, name))}["short"] == "stopped"


def test_a_single_run_leads_with_its_best_and_the_page_is_dated(tmp_path):
    began = datetime.now(timezone.utc).replace(microsecond=0)
    page = report(write(tmp_path / "one.jsonl", run(best=12.5)))
    assert "best top1_err 12.5 at epoch 4 progress epoch 4/4, step 400" in text_of(section(page, "summary"))
    made = datetime.fromisoformat(re.search('<time datetime="(.*?)"', page.read_text())[1])
    assert began <= made <= datetime.now(timezone.utc)


def test_settings_are_exact_and_those_that_differ_come_first(tmp_path):
    write(tmp_path / "runs/a.jsonl", run({"decay": 0.99995, "lr": 1e-4, "name": "1", "extra": None}))
    write(tmp_path / "runs/b.jsonl", run({"decay": 0.99995, "lr": 1.00001e-4, "name": 1}))
    assert text_of(section(report(tmp_path / "runs"), "settings")) == (
        'Settings Different between runs lr 0.0001 0.000100001 name 1 "1" extra null not set '
        "The same in all 2 decay 0.99995"
    )


def test_one_runs_settings_are_not_shown_as_shared(tmp_path):
    write(tmp_path / "runs/a.jsonl", run({"lr": 0.1}))
    write(tmp_path / "runs/b.jsonl", run())
    settings = text_of(section(report(tmp_path / "runs"), "settings"))
    assert settings == "Settings Only 1 of the 2 runs has logged settings. Of that run lr 0.1"


def test_a_steps_time_is_split_by_its_means(tmp_path):
    def times(step):
        rare = {"dt_save": 0.4} if step == 400 else {}
        return {"dt_data": 0.1 if step <= 100 else 0.02, "dt_forward": 0.2} | rare

    [row] = rows_of(section(report(write(tmp_path / "one.jsonl", run(train=times))), "time"))
    assert list(row.items())[2:] == [
        ("a step", "500 ms"),
        ("waiting for data", "40 ms · 8%"),
        ("working", "460 ms · 92%"),
        ("in forward", "200 ms · 40%"),
        ("in save", "10 ms · 2%"),
    ]


def test_each_test_sets_last_pass_is_listed(tmp_path):
    tests = [
        {"_type": "test_epoch", "epoch": "4/4", "name": name, "top1_err": error, "f1/cat": 0.5, "dt": 1.0}
        for name, error in (("clean", 30.0), ("noisy", 45.5), ("clean", 13.25))
    ]
    rows = rows_of(section(report(write(tmp_path / "one.jsonl", [*run(), *tests])), "tests"))
    assert [list(row.values())[2:] for row in rows] == [["clean", "13.25"], ["noisy", "45.5"]]


def test_lines_that_were_not_read_are_listed(tmp_path):
    path = write(tmp_path / "one.jsonl", run())
    first, *others = path.read_text().splitlines(keepends=True)
    path.write_text("".join([first, '{"_type":"train_iter","loss\n', *others]))
    assert "one.jsonl:2" in text_of(section(report(path), "unread"))


@pytest.mark.parametrize("module", ["jinja2", "plotly.offline"])
def test_a_missing_extra_is_named(tmp_path, monkeypatch, capsys, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert main(["report", str(write(tmp_path / "one.jsonl", run())), "-o", str(tmp_path / "x.html")]) == 2
    assert "meters[report]" in capsys.readouterr().err
