"""An installed Chromium, driven by Playwright: for the tests, the benchmark and the README's picture."""

import os
import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

PROGRAMS = (
    *("chromium", "chromium-browser", "google-chrome"),
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
HOW_TO_GET_IT = "no Chromium: install it, as with `apt-get install chromium`, or name it in METERS_CHROMIUM"

# True once every plot in sight is drawn, and has been for two frames.
_IS_SETTLED = """async () => {
  const isBusy = () => [...document.querySelectorAll("[aria-busy=true]")].some((node) => {
    const box = node.getBoundingClientRect();
    return box.width > 0 && box.bottom > 0 && box.top < innerHeight;
  });
  const deadline = performance.now() + 60000;
  for (let quiet = 0; quiet < 3; ) {
    await new Promise(requestAnimationFrame);
    quiet = isBusy() || !document.body.classList.contains("ready") ? 0 : quiet + 1;
    if (performance.now() > deadline) throw new Error("the page is still busy after a minute");
  }
}"""


def find_chromium():
    named = os.environ.get("METERS_CHROMIUM")
    return next(filter(None, map(shutil.which, [named] if named else PROGRAMS)), None)


@contextmanager
def chromium():
    with sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=find_chromium(), args=["--disable-background-networking"]
        )
        yield browser
        browser.close()


def settle(page):
    page.evaluate(_IS_SETTLED)
