"""The report: its size, the time to make it, and the time to open it."""

import base64
import json
import re
import zlib
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import orjson
from plotly.offline import get_plotlyjs

from meters import read_log
from meters._cli import main as command
from tests import browser
from tests.benchmarks.judging import templates, write
from tests.benchmarks.rounds import alternate, duration, met, show

RECORDS, MAX_MEGABYTES = 1_000_000, 10
RUNS, KEYS, SETTINGS, SEEDS = 60, 40, 25, 5
ROUNDS = 3


def make_report(logs, page):
    assert command(["report", str(logs), "-o", str(page)]) == 0


def drawn_values(page, key):
    """The values that the page holds for the first run's training curve of a key."""
    text = page.read_text()
    description, arrays = (
        zlib.decompress(base64.b64decode(re.search(f'id="{name}">([^<]*)', text)[1]))
        for name in ("description", "arrays")
    )
    data = json.loads(description)
    number = [each["name"] for each in data["keys"]].index(key)
    [index] = [
        each["logged"]["y"] for each in data["runs"][0]["sources"][0]["series"] if each["key"] == number
    ]
    size, length = data["shapes"][index]
    start = sum(size * length for size, length in data["shapes"][:index])
    planes = np.frombuffer(arrays, np.uint8, size * length, start).reshape(size, length)
    return np.frombuffer(planes.T.tobytes(), f"<f{size}")


def long_run(folder, like):
    path, page = write(folder / "long.jsonl", RECORDS // 500 - 1, 498, 0, like), folder / "long.html"
    sides = {"meters": lambda: make_report(path, page), "read_log alone": lambda: read_log(path)}
    show(f"a report of {RECORDS:,} records, with reading", alternate(sides, ROUNDS), {"read_log alone": 0.5})
    megabytes = page.stat().st_size / 1e6
    print(f"    {megabytes:.1f} MB  target {MAX_MEGABYTES}: {met(megabytes < MAX_MEGABYTES)}")
    table = read_log(path).to_pandas("train_iter").query("not superseded")
    spikes = table[table["loss_max"] > 10 * table["loss"]]
    drawn = drawn_values(page, "loss_max")
    shown = np.isin(spikes["loss_max"].to_numpy(drawn.dtype), drawn)
    # A spike that shares its bucket with a higher one lies under that one's line.
    is_near_shown = abs(spikes["step"].to_numpy()[:, None] - spikes["step"].to_numpy()[shown]).min(1)
    farthest = is_near_shown.max() / table["step"].max()
    print(
        f"    of {len(spikes)} spikes, {shown.sum()} are drawn; none is over {farthest:.2%} "
        f"of the run from one that is  target a pixel in 1,000: {met(farthest <= 0.001)}"
    )
    return page


def write_sweep(folder, like):
    """Each run has 1,000 records. Keys of its own, all noisy, bring them up to `KEYS` numbers each."""
    for run in range(RUNS):
        path = write(folder / f"setting{run // SEEDS}/seed{run % SEEDS}/stats.jsonl", 10, 98, run, like)
        random, records = np.random.default_rng(run), list(map(orjson.loads, path.read_bytes().splitlines()))
        chosen = np.random.default_rng(run // SEEDS).integers(1, 4, SETTINGS - 1).tolist()
        records[0]["config"] = {f"option_{n}": x / 10 for n, x in enumerate(chosen)} | {"seed": run % SEEDS}
        for record in (each for each in records if each["_type"] in ("train_iter", "train_epoch")):
            logged = sum(
                type(value) is float for key, value in record.items() if key not in ("timestamp", "elapsed")
            )
            record |= {f"aux/{n}": record["loss"] * random.lognormal(0, 0.2) for n in range(KEYS - logged)}
        path.write_bytes(b"".join(orjson.dumps(record) + b"\n" for record in records))


def sweep(folder, like):
    write_sweep(folder / "sweep", like)
    page, began = folder / "sweep.html", perf_counter()
    make_report(folder / "sweep", page)
    print(
        f"  a report of {RUNS} runs of {KEYS} keys and 1,000 records: {duration(perf_counter() - began)}, "
        f"{page.stat().st_size / 1e6:.1f} MB"
    )
    return page


def opening(folder, pages):
    """The peer is a page with Plotly's script and one plot of two points."""
    bare = folder / "bare.html"
    bare.write_text(
        f'<body><div id="curves"></div><script>{get_plotlyjs()}</script>'
        '<script>Plotly.newPlot("curves", [{y: [1, 2]}]); document.body.className = "ready"</script>'
    )

    def open_page(chromium, path, to_curves):
        tab = chromium.new_page(viewport={"width": 1400, "height": 900})
        tab.goto(path.as_uri())
        browser.settle(tab)
        if to_curves:
            tab.evaluate("document.getElementById('curves').scrollIntoView()")
            browser.settle(tab)
        tab.close()

    with browser.chromium() as chromium:
        for name, page in pages.items():
            sides = {
                "meters": lambda page=page: open_page(chromium, page, False),
                "with curves": lambda page=page: open_page(chromium, page, True),
                "Plotly and one plot": lambda: open_page(chromium, bare, False),
            }
            seconds = alternate(sides, 5)
            show(f"opening the report of {name}", seconds, {"Plotly and one plot": None})
            print(f"    with the first screen of curves drawn: {duration(median(seconds['with curves']))}")


def main():
    like = templates()
    with TemporaryDirectory() as name:
        folder = Path(name)
        pages = {f"{RECORDS:,} records": long_run(folder, like), f"{RUNS} runs": sweep(folder, like)}
        if browser.find_chromium():
            opening(folder, pages)
        else:
            print(f"  not opened; {browser.HOW_TO_GET_IT}")
