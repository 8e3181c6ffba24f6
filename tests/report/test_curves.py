"""The plots, in a browser."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from meters import read_runs
from meters._cli import main
from tests.browser import settle
from tests.report.support import Plot, report, run, write

NASTY = "<img src=x onerror=alert(1)>&amp;%{x}<b>$a$"


def own_keys(step):
    return {
        "reward": 1e6 if step == 250 else step / 100,
        "lr": 0.1,
        "tokens": 640,
        "tokens_per_sec": 128.0,
    } | {
        "ram_process": 2.5,
        "aux/tiny": 1e-60 * step,
        **{f"head/{n}": float(n) for n in range(1, 9)},
    }


@pytest.fixture(scope="module")
def one_run(tmp_path_factory):
    return report(write(tmp_path_factory.mktemp("curves") / "one.jsonl", run(train=own_keys)))


@pytest.fixture
def page(one_run, open_page):
    page = open_page(one_run)
    settle(page)
    return page


def shown_keys(page):
    return page.locator("#topics figure").evaluate_all("nodes => nodes.map(node => node.dataset.key)")


def test_own_keys_throughput_and_memory_are_shown_and_any_key_is_found(page):
    assert shown_keys(page)[:2] == ["loss", "top1_err"]
    assert {"reward", "lr", "samples_per_sec", "ram_process"} <= set(shown_keys(page))
    assert "head/8" not in shown_keys(page)
    page.fill("#find-key", "HEAD/8, tiny")
    assert shown_keys(page) == ["aux/tiny", "head/8"]
    assert Plot(page, "aux/tiny").lines()["one.jsonl (finished)"]["y"][0] == 1e-59
    page.fill("#find-key", "nothing")
    expect(page.locator("#no-key")).to_be_visible()
    page.fill("#find-key", "")
    page.get_by_role("button", name="loss in train_epoch records").click()
    assert Plot(page, "loss in train_epoch records").lines()["one.jsonl (finished)"]["y"] == pytest.approx(
        [4, 2, 4 / 3, 1]
    )


def test_a_plot_is_drawn_only_when_it_comes_into_view(page):
    lines = page.locator("[data-key=ram_process] .scatterlayer")
    assert lines.count() == 0
    Plot(page, "ram_process")
    assert lines.count() > 0


def test_hover_gives_the_run_the_value_and_the_step_on_every_axis(page):
    plot = Plot(page, "loss")
    for unit, x, place in [
        ("epoch", 2, ""),
        ("step", 200, ""),
        ("time", 100, "seconds 100, "),
        ("samples", 1600, "samples 1,600, "),
        ("tokens", 12800, "tokens 12,800, "),
    ]:
        page.select_option("#unit", label=unit)
        assert plot.hover(x, 2) == ["one.jsonl (finished)", "train loss 2", f"{place}step 200, epoch 2"]


def test_a_zoom_holds_for_all_plots_and_a_double_click_undoes_it(page):
    plot = Plot(page, "reward")
    x_range, y_range = plot.x_range, plot.y_range
    assert y_range[1] < 5  # The value of a million is off the scale.
    plot.drag((1, 3), (2, 0.5))
    assert plot.x_range + plot.y_range == pytest.approx([1, 2, 0.5, 3], abs=0.05)
    loss = Plot(page, "loss")
    assert loss.x_range == pytest.approx([1, 2], abs=0.05)
    assert loss.y_range == pytest.approx([2, 4.4], abs=0.4)
    Plot(page, "reward").double_click()
    assert (plot.x_range, plot.y_range) == (x_range, y_range)


def test_the_keyboard_zooms(page):
    plot = Plot(page, "loss")
    whole = plot.x_range
    page.focus("#from")
    page.keyboard.type("3")
    page.keyboard.press("Tab")
    assert plot.x_range == [3, whole[1]]
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert (plot.x_range, page.input_value("#from")) == (whole, "")
    page.fill("#from", "20")  # Past the end.
    page.keyboard.press("Enter")
    assert 20 == plot.x_range[0] < plot.x_range[1]


def test_an_outlier_is_marked_with_its_value_and_can_be_fitted(page):
    plot = Plot(page, "reward")
    assert plot.hover(2.5)[1] == "off the scale: train reward 1e+6"
    page.check("#outliers")
    assert plot.y_range[1] > 1e6


def test_a_log_scale_for_one_plot_and_for_all(page):
    plot = Plot(page, "loss")
    page.get_by_role("button", name="Logarithmic scale for loss", exact=True).click()
    assert plot.y_range == pytest.approx(np.log10([1, 40]), abs=0.1)
    assert Plot(page, "top1_err").y_range[1] > 25
    page.check("#log-scale")
    assert Plot(page, "top1_err").y_range == pytest.approx(np.log10([10, 25]), abs=0.1)


def test_smoothing_is_a_centred_mean_over_the_logged_values(page):
    page.focus("#smoothing")
    page.keyboard.press("End")
    expect(page.locator("#smoothing-text")).to_have_text("16% of a run")
    logged, smoothed = (each["y"] for each in Plot(page, "loss").traces)
    losses = 400 / np.arange(10, 401, 10)
    assert logged == pytest.approx(losses)
    assert smoothed[3:-3] == pytest.approx(np.convolve(losses, np.ones(7) / 7, "valid"))


def test_a_long_run_keeps_its_spike_and_its_smoothed_level(tmp_path, open_page):
    losses = np.random.default_rng(0).exponential(1, 60_000)
    losses[34_566] = 500
    first = 2**24  # Past this, a float32 can't hold every step.
    records = [
        {"_type": "train_iter", "step": first + n, "reward": x} for n, x in enumerate(losses.tolist(), 1)
    ]
    plot = Plot(open_page(report(write(tmp_path / "long.jsonl", records))), "reward")
    logged, smoothed = plot.traces[:2]
    assert len(logged["y"]) <= 4002
    assert logged["x"][np.argmax(logged["y"])] == first + 34_567
    # The mean of each bucket's lowest and highest value would be about 2.
    assert np.median(smoothed["y"]) == pytest.approx(1, abs=0.02)


def test_nans_and_restarts_are_marked_and_explained(tmp_path, open_page):
    whole = list(run(loss=lambda step: None if step == 350 else 400 / step))
    lost = [each | {"loss": 9.0} for each in whole[13:18]]  # Steps 110 to 150, before a resume from step 100.
    page = open_page(report(write(tmp_path / "one.jsonl", [*whole[:13], *lost, *whole[13:]])))
    plot = Plot(page, "loss")
    assert plot.hover(3.5)[1:] == ["train loss is NaN or infinite", "step 350, epoch 3.5"]
    assert 9 not in plot.lines()["one.jsonl (finished)"]["y"]
    assert [each["x"] for each in plot.traces if each["meta"][1] == "restart"] == [[pytest.approx(1.1)]]
    for meaning in ("NaN or infinite", "restart"):
        expect(page.locator(".marks").get_by_text(meaning)).to_be_visible()


def test_two_val_sets_look_different_and_can_be_hidden(tmp_path, open_page):
    for name in "ab":
        records = [
            [each | {"name": "clean"}, each | {"name": "noisy", "top1_err": 50.0}]
            if "top1_err" in each
            else [each]
            for each in run()
        ]
        write(tmp_path / f"runs/{name}.jsonl", [each for group in records for each in group])
    page = open_page(report(tmp_path / "runs"))
    plot = Plot(page, "top1_err")
    clean, noisy = (plot.lines(f"val {name}")["a (finished)"] for name in ("clean", "noisy"))
    assert clean["line"]["dash"] != noisy["line"]["dash"]
    assert clean["marker"]["symbol"] != noisy["marker"]["symbol"]
    page.get_by_label("val noisy").uncheck()
    assert (plot.lines("val noisy"), len(plot.lines("val clean"))) == ({}, 2)


def test_a_run_without_the_axis_gets_a_plot_of_its_own(tmp_path, open_page):
    write(tmp_path / "runs/ours.jsonl", run())
    (tmp_path / "runs/steps.csv").write_text("step,loss\n10,3\n20,2\n30,1\n")
    page = open_page(report(tmp_path / "runs"))
    assert len(Plot(page, "loss").lines()) == 2
    page.select_option("#unit", "samples")
    assert list(Plot(page, "loss").lines()) == ["ours.jsonl (finished)"]
    other = Plot(page, "loss", 1)
    assert [each["x"] for each in other.lines().values()] == [[10, 20, 30]]
    expect(other.panel).to_contain_text("1 run without samples, so by step.")


def test_a_run_that_goes_on_after_the_others_is_drawn_past_their_mean(tmp_path, open_page):
    for seed, epochs in enumerate((2, 4)):
        *records, end = run({"seed": seed}, epochs=epochs)
        write(tmp_path / f"runs/{seed}.jsonl", [*records, end | {"finished": True}])
    lines = Plot(open_page(report(tmp_path / "runs")), "top1_err").lines()
    assert {name: each["x"] for name, each in lines.items()} == {
        "one setting: mean of 2 runs": [1, 2],
        "1 (finished)": [2, 3, 4],
    }


def test_smoothed_means_hide_no_outlier_and_no_rare_value(tmp_path, open_page):
    for seed in range(2):
        records = [
            {"_type": "train_iter", "step": step, "loss": 1.0, "success": float(step == 100)}
            | {"reward": 400.0 if step == 200 else 1 + step / 1000}
            for step in range(1, 501)
        ]
        write(tmp_path / f"runs/{seed}.jsonl", [{"_type": "run_start", "config": {"seed": seed}}, *records])
    page = open_page(report(tmp_path / "runs"))
    [success] = Plot(page, "success").lines().values()
    assert max(success["y"]) == pytest.approx(1 / 11)
    reward = Plot(page, "reward")
    assert reward.y_range[1] < 2
    assert reward.hover(200)[1] == "off the scale: train reward 400"
    page.check("#outliers")
    assert reward.y_range[1] > 400


def test_a_mean_has_a_gap_where_one_of_its_runs_has(tmp_path, open_page):
    for seed in range(2):
        records = run(
            {"seed": seed},
            train=lambda step, seed=seed: {} if seed and 100 < step < 300 else {"reward": 1.0 + seed},
        )
        write(tmp_path / f"runs/{seed}.jsonl", records)
    page = open_page(report(tmp_path / "runs"))
    page.select_option("#unit", "step")
    lines = Plot(page, "reward").lines()
    assert lines["one setting: mean of 2 runs"]["x"] == [*range(10, 101, 10), None, *range(300, 401, 10)]
    assert lines["0 (finished)"]["x"] == list(range(100, 301, 10))


def test_ranks_in_one_file_are_averaged_for_a_mean(tmp_path, open_page):
    for seed in range(2):
        records = [
            {"_type": "train_iter", "step": step, "rank": rank, "loss": step + rank + 10.0 * seed}
            for step in (1, 2, 3)
            for rank in (0, 1)
        ]
        write(tmp_path / f"runs/{seed}.jsonl", [{"_type": "run_start", "config": {"seed": seed}}, *records])
    lines = Plot(open_page(report(tmp_path / "runs")), "loss").lines()
    assert {name: each["y"] for name, each in lines.items()} == {
        "one setting: mean of 2 runs": [6.5, 7.5, 8.5]
    }


@pytest.mark.parametrize("kind", ["val_iter", "test_epoch", "loader_iter", "train_epoch"])
def test_a_log_of_one_type_of_record_has_curves(tmp_path, open_page, kind):
    records = [{"_type": kind, "epoch": str(n), "dt": 0.25 * n} for n in (1, 2, 3)]
    page = open_page(report(write(tmp_path / "one.jsonl", records)))
    settle(page)
    [line] = Plot(page, shown_keys(page)[0]).lines().values()
    assert (line["x"], line["y"]) == ([1, 2, 3], [0.25, 0.5, 0.75])


def test_a_log_without_numbers_says_so(tmp_path, open_page):
    page = open_page(report(write(tmp_path / "one.jsonl", run({"lr": 1}, epochs=0))))
    settle(page)
    expect(page.locator("#curves")).to_contain_text("The logs hold no curves.")


def test_names_keys_and_settings_stay_text(tmp_path, open_page):
    def val(epoch):
        return {"name": NASTY, f"f1/{NASTY}": 0.5, "f1/</script>": 1.0, "confusion": [[1, 1], [0, 2]]}

    for seed in range(2):
        records = run(
            {NASTY: "</script>" + NASTY, "seed": seed},
            train=lambda step: {NASTY: step, "__proto__": 1, f"grad_norm/{NASTY}": 1.0},
            val=val,
        )
        write(tmp_path / f"runs/{NASTY}{seed}.jsonl", records)
    page = open_page(report(tmp_path / "runs"))
    settle(page)
    page.uncheck("#by-setting")
    page.locator("#runs tbody input").first.uncheck()
    assert "".join(Plot(page, NASTY).hover(2, 200)).startswith(f"{NASTY}1 (finished)train {NASTY} 200")
    expect(page.locator("#settings")).to_contain_text("</script>" + NASTY)
    for name in ("#blocks", "#matrix"):
        page.locator(name).scroll_into_view_if_needed()
        settle(page)
        assert NASTY in page.locator(f"{name} .ytick").all_text_contents()
    page.fill("#find-key", "proto")
    assert (page.locator("img").count(), shown_keys(page)) == (0, ["__proto__"])


@pytest.mark.filterwarnings("ignore::meters.MetersWarning")
@pytest.mark.skipif("METERS_FORMAT_CORPUS" not in os.environ, reason="needs the public logs")
def test_no_public_logs_loss_vanishes_on_any_axis(tmp_path, open_page):
    folders = os.environ["METERS_FORMAT_CORPUS"].split(os.pathsep)
    assert main(["report", *folders, "--stale", "0", "-o", str(tmp_path / "x.html")]) == 0
    expected = set()
    for name, log in read_runs(list(map(Path, folders)), stale=0).items():
        if any(type(json.loads(each.to_json()).get("loss")) is float for each in log.records()):
            expected.add(f"{name} ({log.check(0).status})")
    assert len(expected) > 20
    page = open_page(tmp_path / "x.html")
    settle(page)
    page.fill("#find-key", "loss")
    for unit in page.locator("#unit option").all_text_contents():
        page.select_option("#unit", label=unit)
        plots = range(Plot(page, "loss").panel.locator(".plot").count())
        assert {name for number in plots for name in Plot(page, "loss", number).lines()} == expected
