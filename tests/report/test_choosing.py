"""The table of runs, and the one choice of runs, in a browser."""

import pytest
from playwright.sync_api import expect

from tests.browser import settle
from tests.report.support import Plot, report, run, write, write_sweep

BESTS = {0.1: [10.0, 11.0, 12.0], 0.3: [9.0, 20.0, None], 2: [100.0, 31.0]}


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return report(write_sweep(tmp_path_factory.mktemp("choosing") / "sweep", BESTS))


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("choosing") / "sweep"
    for number in range(60):
        config = {f"a_long_option_{n}": (number // 3 + n) % 20 for n in range(24)} | {"seed": number % 3}
        write(
            folder / f"a-rather-long-name-of-a-setting-{number // 3}/{number % 3}.jsonl",
            run(config, best=number + 1),
        )
    return report(folder)


@pytest.fixture
def page(sweep, open_page):
    page = open_page(sweep)
    settle(page)
    return page


def listed(page):
    return page.locator("#runs tbody tr:visible .name").all_text_contents()


def test_a_column_sorts_by_value_both_ways_with_empty_cells_last(page):
    header = page.locator("#runs th", has_text="place")
    header.get_by_role("button").click()
    assert listed(page)[:2] + listed(page)[-2:] == ["lr0.3/seed0", "lr0.1/seed0", "lr2/seed0", "lr0.3/seed2"]
    header.get_by_role("button").click()
    assert [listed(page)[0], listed(page)[-1]] == ["lr2/seed0", "lr0.3/seed2"]
    expect(header).to_have_attribute("aria-sort", "descending")
    page.locator("#runs").get_by_role("button", name="best top1_err").click()
    assert listed(page)[-2:] == ["lr2/seed1", "lr2/seed0"]  # As text, 100 would come before 31.


def test_the_filter_takes_names_statuses_and_settings(page):
    for words, names in {
        "seed2": ["lr0.1/seed2", "lr0.3/seed2"],
        "DIVERGED": ["lr0.3/seed2"],
        "lr=0.30 -diverged": ["lr0.3/seed0", "lr0.3/seed1"],
        "optim/lr>0.1 seed<1": ["lr0.3/seed0", "lr2/seed0"],
        "decay = 0.99995 lr!=0.1 status=finished top1_err<25": ["lr0.3/seed0", "lr0.3/seed1"],
        "((": [],
    }.items():
        page.fill("#filter", words)
        assert sorted(listed(page)) == names
    expect(page.locator("#no-match")).to_be_visible()
    expect(page.locator("#no-key")).to_have_text("No run is chosen.")
    page.get_by_role("button", name="Choose all", exact=True).click()
    assert (len(listed(page)), page.input_value("#filter")) == (8, "")


def test_one_choice_holds_for_the_table_the_legend_and_every_plot(page):
    page.uncheck("#by-setting")
    page.fill("#filter", "lr=0.1")
    page.locator("#runs").get_by_label("lr0.1/seed0").uncheck()
    expect(page.locator("#legend-runs").get_by_role("checkbox", name="lr0.1/seed0")).not_to_be_checked()
    for key in ("loss", "top1_err"):
        assert sorted(Plot(page, key).lines()) == ["lr0.1/seed1 (finished)", "lr0.1/seed2 (finished)"]
    page.locator("#legend-runs").get_by_role("button", name="Only lr0.1/seed0").click()
    assert list(Plot(page, "loss").lines()) == ["lr0.1/seed0 (finished)"]
    expect(page.locator("#runs").get_by_label("lr0.1/seed1")).not_to_be_checked()
    expect(page.locator("#chosen")).to_have_text("1 of 8 runs chosen")


def test_hiding_runs_rescales_the_plot(page):
    plot = Plot(page, "top1_err")
    assert plot.y_range[1] > 100
    for name in ("optim/lr=2", "optim/lr=0.3"):
        page.locator("#legend-settings").get_by_role("checkbox", name=name).uncheck()
    assert plot.y_range == pytest.approx([10, 27], abs=2)


def test_a_band_is_the_mean_and_deviation_of_the_chosen_runs_that_finished(page):
    plot = Plot(page, "top1_err")
    lines = plot.lines()
    assert lines["optim/lr=0.1: mean of 3 runs"]["y"] == [26, 21, 16, 11]
    assert lines["optim/lr=0.3: mean of 2 runs"]["y"][-1] == 14.5
    assert "lr0.3/seed2 (diverged)" in lines
    assert [27, 22, 17, 12, 10, 15, 20, 25] in [each["y"] for each in plot.traces if each.get("fill")]
    page.locator("#runs").get_by_label("lr0.1/seed2").uncheck()
    hovered = Plot(page, "top1_err").hover(4, 10.5)
    assert hovered == ["optim/lr=0.1: mean of 2 runs", "val top1_err 10.5 ± 0.707", "step 400, epoch 4"]


def test_pointing_at_the_legend_fades_the_other_lines(page):
    plot = Plot(page, "top1_err")
    page.locator("#legend-settings li", has_text="optim/lr=2").hover()
    # What is left is that setting's band and its mean.
    expect(plot.node.locator(".scatterlayer .trace:not(.faded)")).to_have_count(2)


def test_a_finding_leads_to_its_place_and_back_by_keyboard(page):
    page.fill("#filter", "lr=0.1")
    button = page.get_by_role("button", name="Show on the curve")
    button.focus()
    page.keyboard.press("Enter")
    panel = page.locator("[data-key=loss]")
    expect(panel).to_be_in_viewport(ratio=0.9)
    expect(panel).to_be_focused()
    expect(panel.locator(".pointed-out")).to_contain_text(
        "lr0.3/seed2 diverged diverged since one of steps 201 to 210"
    )
    plot = Plot(page, "loss")
    assert plot.node.evaluate("plot => plot.layout.shapes.map(shape => shape.x0)") == [pytest.approx(2.01)]
    assert plot.y_range == pytest.approx([5, 45], abs=4)  # It fits this run, and not those with 20 more.
    assert max(plot.lines().items(), key=lambda each: each[1]["opacity"])[0] == "lr0.3/seed2 (diverged)"
    for key in ("Tab", "Tab", "Enter"):  # Past the button for a log scale.
        page.keyboard.press(key)
    expect(button).to_be_focused()
    expect(panel.locator(".pointed-out")).to_be_hidden()


def test_the_keyboard_filters_ticks_and_sorts(page):
    page.focus("#filter")
    page.keyboard.type("lr=0.1")
    for key in ("Tab", "Tab", "Space"):  # Past the table itself, to the box for all runs.
        page.keyboard.press(key)
    expect(page.locator("#chosen")).to_have_text("0 of 8 runs chosen")
    for key in ("Tab", "Enter", "Enter"):
        page.keyboard.press(key)
    assert listed(page) == ["lr0.1/seed2", "lr0.1/seed1", "lr0.1/seed0"]


def test_no_two_runs_differ_by_colour_alone(page):
    page.uncheck("#by-setting")
    page.fill("#filter", "-diverged")
    shapes = [each["marker"]["symbol"] for each in Plot(page, "loss").lines().values()]
    assert len(shapes) == 7
    assert len(set(shapes)) >= 6


def test_a_large_tables_header_and_names_stay_in_sight(large, open_page):
    page = open_page(large)
    settle(page)
    table = page.locator("#runs .scroll")
    table.evaluate("node => { node.scrollIntoView({block: 'center'}); node.scrollTo(1e5, 1e5); }")
    assert table.evaluate("node => node.scrollLeft > 1000 && node.scrollTop > 1000")
    expect(table.locator("thead th").last).to_be_in_viewport(ratio=0.9)
    expect(table.locator("tbody th").last).to_be_in_viewport(ratio=0.9)


def test_on_a_phone_nothing_overflows_or_covers_a_plot(large, open_page):
    page = open_page(large, 375, 700, is_mobile=True, has_touch=True)
    plot = Plot(page, "loss").node.bounding_box()
    legend = page.locator("aside").bounding_box()
    assert page.evaluate("document.documentElement.scrollWidth") == 375
    assert plot["width"] > 320
    assert legend["y"] + legend["height"] <= plot["y"]
    assert page.locator("#runs tbody th").first.bounding_box()["width"] < 375 * 0.55


def test_the_theme_follows_the_system_and_the_button(sweep, open_page):
    page = open_page(sweep, color_scheme="dark")
    plot = Plot(page, "loss")

    def brightness():
        settle(page)
        colours = page.locator("body").evaluate("node => getComputedStyle(node).backgroundColor")
        ticks = plot.node.locator(".xtick text").first.evaluate("node => getComputedStyle(node).fill")
        return [int(each[4:].split(",")[0]) > 128 for each in (colours, ticks)]

    assert brightness() == [False, True]
    page.get_by_role("button", name="Dark theme").click()
    assert brightness() == [True, False]
