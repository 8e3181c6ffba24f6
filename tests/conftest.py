import os

import pytest
import torch
from hypothesis import HealthCheck, settings

from meters._meter.timing import timer
from meters._runtime import arrays
from tests import browser
from tests.ranks import Ranks

# No test talks to anything but loopback.
os.environ |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
os.environ |= {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "true"}
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)


class Clock:
    now = 1000.0

    def __call__(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    fake = Clock()
    monkeypatch.setattr(timer, "clock", fake)
    # Once an earlier test has initialised CUDA, sections would be timed by its events, and not by this clock.
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    return fake


@pytest.fixture
def deferred(monkeypatch):
    """CPU tensors take the accelerator's path."""
    monkeypatch.setattr(arrays, "is_on_host", lambda tensor: False)


@pytest.fixture(params=["host", "deferred"])
def either_path(request):
    if request.param == "deferred":
        request.getfixturevalue("deferred")


@pytest.fixture(scope="session")
def pools():
    started = {size: Ranks(size) for size in (2, 3, 4)}
    yield started
    for pool in started.values():
        pool.close()


@pytest.fixture(scope="module")
def chromium():
    """For one module only, since Playwright keeps an event loop running that other tests would meet."""
    if not browser.find_chromium():
        (pytest.fail if os.environ.get("METERS_REQUIRE_BROWSER") else pytest.skip)(browser.HOW_TO_GET_IT)
    with browser.chromium() as launched:
        yield launched


@pytest.fixture
def open_page(chromium):
    """Opens a file. The test fails if the page logs an error, or asks for anything that isn't a file."""
    contexts, faults = [], []

    def open_page(path, width=1400, height=900, *, may_read_files=False, **options):
        contexts.append(chromium.new_context(viewport={"width": width, "height": height}, **options))
        page, url = contexts[-1].new_page(), path.resolve().as_uri()
        allowed = ("file:" if may_read_files else url, "blob:", "data:")
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(allowed) or faults.append(request.url))
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.goto(url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def pytest_collection_modifyitems(items):
    """Starting ranks, a browser or a real trainer takes seconds, so all such tests are slow."""
    for item in items:
        if {"pools", "chromium"} & set(item.fixturenames) or item.path.parent.name == "integrations":
            item.add_marker(pytest.mark.slow)
