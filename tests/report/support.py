"""Logs with known contents, and what a report of them shows."""

import json
import re
from html import unescape

from meters._cli import main
from tests.browser import settle

STEPS, EPOCHS = 100, 4  # Steps in an epoch. There is a record for every tenth.


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps({"_v": 1} | record) + "\n" for record in records))
    return path


def run(
    config=None, *, best=10.0, loss=lambda step: 400 / step, epochs=EPOCHS, batch=8, train=None, val=None
):
    """A run of `EPOCHS` that gets through `epochs`. Its last val pass has the `best` top-1 error.

    `train` and `val` give more keys, from the step and from the epoch.
    """
    yield {"_type": "run_start", "step": 0, "max_steps": None, "config": config or {}}
    for epoch in range(1, epochs + 1):
        for done in range(10, STEPS + 1, 10):
            step = (epoch - 1) * STEPS + done
            place = {"epoch": f"{epoch}/{EPOCHS}", "step": step, "elapsed": step / 2}
            values = {
                "loss": loss(step),
                "samples": 10 * batch,
                "samples_per_sec": 2.0 * batch,
                "dt": 0.5,
                "ranks": 1,
            }
            if values["loss"] is None:
                values["nonfinite"] = {"loss": 10}
            more = train(step) if train else {}
            yield {"_type": "train_iter", "iter": f"{done}/{STEPS}"} | place | values | more
        totals = {"tokens": more["tokens"] * STEPS // 10} if "tokens" in more else {}
        yield {"_type": "train_epoch"} | place | values | {"samples": STEPS * batch} | totals
        more = val(epoch) if val else {}
        yield {"_type": "val_epoch"} | place | {"top1_err": best + 5 * (epochs - epoch)} | more
    yield {"_type": "run_end", "step": epochs * STEPS, "finished": epochs == EPOCHS}


def write_sweep(folder, bests):
    """`bests` has the seeds' results for each learning rate. None is a run that diverges at step 210."""
    for lr, results in bests.items():
        for seed, best in enumerate(results):

            def loss(step, lr=lr, seed=seed, best=best):
                return None if best is None and step > 200 else 400 / step + 10 * lr + seed

            config = {"optim": {"lr": lr}, "seed": seed, "decay": 0.99995}
            write(folder / f"lr{lr}/seed{seed}/stats.jsonl", run(config, best=best or 1.0, loss=loss))
    return folder


def report(logs, *options):
    path = logs.parent / f"{logs.stem}.html"
    assert main(["report", str(logs), "--stale", "0", "-o", str(path), *options]) == 0
    return path


def section(path, name):
    return re.search(rf'(?s)<section id="{name}".*?</section>', path.read_text())[0]


def text_of(html):
    """As a reader sees it, on one line."""
    without_emphasis = re.sub(r"</?(b|i|a|time)\b[^>]*>", "", html)
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", without_emphasis)).split())


def rows_of(html):
    """Each row of the first table, by its columns' names."""
    table = re.search(r"(?s)<table>.*?</table>", html)[0]
    header, *rows = (
        list(map(text_of, re.findall(r"(?s)<t[hd]\b.*?</t[hd]>", row)))
        for row in re.findall(r"(?s)<tr.*?</tr>", table)
    )
    return [dict(zip(header, row, strict=True)) for row in rows]


class Plot:
    """One key's plot in an open page, scrolled into view."""

    def __init__(self, page, key, number=0):
        self.page = page
        settle(page)
        self.panel = page.locator(f"[data-key={json.dumps(key)}]")
        self.panel.evaluate("node => node.scrollIntoView({block: 'center'})")
        self.node = self.panel.locator(".plot").nth(number)
        settle(page)

    def _get(self, expression, argument=None):
        settle(self.page)
        return self.node.evaluate(f"(plot, argument) => {expression}", argument)

    @property
    def x_range(self):
        return self._get("plot._fullLayout.xaxis.range")

    @property
    def y_range(self):
        return self._get("plot._fullLayout.yaxis.range")

    @property
    def traces(self):
        return self._get("plot.data")

    def lines(self, what=""):
        """By the first line of their hover text: the run or the setting. The last drawn is on top."""
        return {
            each["meta"][0].replace("<br>", ""): each
            for each in self.traces
            if "line" in each and each["meta"][1].startswith(what)
        }

    def pixel(self, x, y=None):
        """Without y, the top edge, where the marks are."""
        left, top = self._get(
            "[plot._fullLayout.xaxis, plot._fullLayout.yaxis]"
            ".map((axis, i) => axis._offset + (argument[i] === null ? 1 : axis.d2p(argument[i])))",
            [x, y],
        )
        box = self.node.bounding_box()
        return box["x"] + left, box["y"] + top

    def hover(self, x, y=None):
        self.page.mouse.move(0, 0)
        self.page.mouse.move(*self.pixel(x, y), steps=2)
        label = self.node.locator(".hovertext text")
        label.wait_for()
        self.page.wait_for_timeout(100)  # Plotly throttles hover, so the first label may be of the way there.
        return label.locator("tspan.line").all_text_contents()

    def drag(self, start, end):
        self.page.mouse.move(*self.pixel(*start))
        self.page.mouse.down()
        self.page.mouse.move(*self.pixel(*end), steps=4)
        self.page.mouse.up()
        self.page.wait_for_timeout(400)  # Or Plotly takes the next click for the second of a double-click.

    def double_click(self):
        self.node.dblclick()
