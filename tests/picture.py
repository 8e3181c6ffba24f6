"""`make picture`: trains the example's sweep, and photographs its report for the README."""

from pathlib import Path
from tempfile import TemporaryDirectory

from meters._cli import main
from tests import browser
from tests.support import ROOT, python

# The picture goes from the summary straight to the first row of curves.
LEAVE_OUT = "#findings, #runs, #curves h2, .curves > div > .note:first-child { display: none }"
TALLER = ".plot { height: 19.5rem } #curves { margin-top: 1.2rem }"

if __name__ == "__main__":
    with TemporaryDirectory() as folder, browser.chromium() as chromium:
        sweep, report = Path(folder, "sweep"), Path(folder, "report.html")
        python(ROOT / "docs/examples/sweep.py", sweep, timeout=600)
        assert main(["report", str(sweep), "-o", str(report)]) == 0
        page = chromium.new_page(viewport={"width": 1200, "height": 1200})
        page.goto(report.as_uri())
        page.add_style_tag(content=LEAVE_OUT + TALLER)
        page.get_by_label("train", exact=True).uncheck()
        page.get_by_label("test", exact=True).uncheck()
        page.evaluate("document.activeElement.blur()")
        browser.settle(page)
        first = page.locator("#topics .panel").first.bounding_box()
        height = first["y"] + first["height"] + 8
        page.screenshot(path=ROOT / "docs/report.png", clip={"x": 0, "y": 0, "width": 1200, "height": height})
