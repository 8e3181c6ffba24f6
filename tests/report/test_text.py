"""What the page says before any script has run."""

import itertools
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
    assert (
        "can't tell it from optim/lr=0.3. Of the other settings, 1 is worse, with 95% confidence." in summary
    )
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
        (
            {0.1: [10, 11], 0.3: [40, 41], 1: [None]},
            "0.1 has the lowest mean top1_err, 10.5 ± 0.71 over 2 runs. Of the",
        ),
        (
            {0.1: [10, 11], 1: [None]},
            "no mean for optim/lr=1 (1 diverged). lr1/seed0 (diverged, 1) did better",
        ),
        (
            {0.1: [10, 10], 0.3: [11, 11]},
            "lowest mean top1_err, 10 ± 0 over 2 runs. Each setting's runs agree exactly",
        ),
        ({0.1: [2.12341, 2.12343], 0.3: [2.12311, 2.12313]}, "is best: top1_err 2.1231 ±"),
    ],
    ids=[
        "clear",
        "tie",
        "one setting",
        "left out",
        "single seeds",
        "tied runs",
        "unfinished",
        "a rival without a mean",
        "a better one that failed",
        "reruns",
        "close",
    ],
)
def test_the_headline_claims_what_the_runs_show(tmp_path, bests, said):
    assert said in summary_of(write_sweep(tmp_path / "sweep", bests))


def test_a_setting_whose_runs_all_diverged_is_listed_without_a_mean(tmp_path):
    page = report(write_sweep(tmp_path / "sweep", {0.1: [10, 11], 1: [None, None]}))
    last = rows_of(section(page, "summary"))[-1]
    assert (last["setting"], last["runs"], last["left out"]) == ("optim/lr=1", "0", "2 diverged")
    assert "★" not in section(page, "summary")


def test_a_better_run_without_settings_is_named_and_gets_no_second_star(tmp_path):
    sweep = write_sweep(tmp_path / "sweep", {0.1: [10, 11], 0.3: [40, 41]})
    write(sweep / "old/stats.jsonl", run(best=5.0))
    page = report(sweep)
    summary = text_of(section(page, "summary"))
    assert "old (finished, 5) did better, but logged no settings." in summary
    assert "is best" not in summary
    assert [row["place"] for row in rows_of(section(page, "runs"))] == list("12345")


def test_each_val_set_has_its_own_result_in_whatever_order_runs_log_them(tmp_path):
    for lr, seed in itertools.product((1, 2), range(2)):
        errors = [("clean", 10.0 * lr + seed), ("noisy", 90.0 - 10 * lr + seed)][:: 1 if lr == 1 else -1]
        *records, end = (each for each in run({"lr": lr, "seed": seed}) if each["_type"] != "val_epoch")
        passes = [{"_type": "val_epoch", "epoch": "4/4", "name": name, "top1_err": x} for name, x in errors]
        write(tmp_path / f"sweep/{lr}-{seed}.jsonl", [*records, *passes, end])
    page = report(tmp_path / "sweep")
    summary = text_of(section(page, "summary"))
    assert "lr=1 is best: top1_err on clean 10.5 ± 0.71" in summary
    assert "lr=2 is best: top1_err on noisy 70.5 ± 0.71" in summary
    first = rows_of(section(page, "runs"))[0]
    assert (first["best top1_err on clean"], first["best top1_err on noisy"]) == ("10", "80")


def test_a_sweep_without_val_passes_is_compared_by_its_last_loss(tmp_path):
    for lr, seed in itertools.product((1, 2), range(2)):
        records = run({"lr": lr, "seed": seed}, loss=lambda step, floor=lr + seed / 10: 400 / step + floor)
        write(
            tmp_path / f"sweep/{lr}-{seed}.jsonl", (each for each in records if each["_type"] != "val_epoch")
        )
    assert "lr=1 is best: last training loss 2.05 ± 0.071 over 2 runs." in summary_of(tmp_path / "sweep")


def test_test_results_have_means_by_setting_and_decide_nothing(tmp_path):
    for lr, seed in itertools.product((1, 2), range(2)):
        *records, end = run({"lr": lr, "seed": seed}, best=10.0 * lr + seed)
        test = {"_type": "test_epoch", "epoch": "4/4", "top1_err": 50.0 - 10 * lr + seed}
        write(tmp_path / f"sweep/{lr}-{seed}.jsonl", [*records, test, end])
    page = report(tmp_path / "sweep")
    rows = rows_of(section(page, "tests").partition("by setting")[2])
    assert [(row["setting"], row["mean"]) for row in rows] == [("lr=2", "30.5"), ("lr=1", "40.5")]
    assert "lr=2 is best" not in text_of(section(page, "summary"))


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
        {
            "_type": "test_epoch",
            "epoch": "4/4",
            "name": name,
            "top1_err": error,
            "f1/cat": 0.5,
            "f1/macro": 0.75,
            "dt": 1.0,
        }
        for name, error in (("clean", 30.0), ("noisy", 45.5), ("clean", 13.25))
    ]
    rows = rows_of(section(report(write(tmp_path / "one.jsonl", [*run(), *tests])), "tests"))
    assert [list(row.values())[2:] for row in rows] == [["clean", "13.25", "0.75"], ["noisy", "45.5", "0.75"]]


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
