"""The manual builds as a site that is whole, and that works from a disk with no network."""

import re
import shutil
import subprocess
from importlib import import_module

import pytest
from playwright.sync_api import expect

from tests.generated import INTEGRATIONS
from tests.support import ROOT

pytestmark = pytest.mark.slow

MKDOCS = ROOT / ".venv-docs/bin/mkdocs"
PUBLIC_MODULES = [
    "meters",
    *(f"meters.{path.parent.name}" for path in sorted(ROOT.glob("meters/[!_]*/__init__.py"))),
    *(f"meters.{name}" for name in INTEGRATIONS),
]


def build(root, site):
    if not MKDOCS.exists():
        pytest.skip("`make docs` installs MkDocs")
    return subprocess.run([MKDOCS, "build", "--site-dir", site], cwd=root, capture_output=True, text=True)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    done = build(ROOT, folder)
    assert done.returncode == 0, done.stderr
    return folder


@pytest.fixture(scope="module")
def documented(site):
    """The dotted names that have an entry in the API reference."""
    pages = "".join(page.read_text() for page in site.glob("api/*.html"))
    return set(re.findall(r'<h\d id="(meters\.[\w.]+)"', pages))


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_the_reference_has_every_public_name(documented, module):
    names = getattr(import_module(module), "__all__", [])
    assert {f"{module}.{name}" for name in names} - documented == set()


def test_the_reference_has_every_public_method(documented):
    released = re.findall(r"^[\w.]+", (ROOT / "tests/data/signatures.txt").read_text(), re.M)
    # Each record class has the methods of `Record`, which are described once.
    expected = {re.sub(r"^meters\.schemas\.\w+\.", "meters.schemas.Record.", name) for name in released}
    assert expected - documented == set()


def test_the_reference_has_nothing_private(site, documented):
    assert [name for name in documented if "._" in name] == ["meters.__version__"]
    assert "meters.metrics.TopK.keys" not in documented
    assert "meters.integrations.lightning.MetersCallback.setup" not in documented
    assert "_on_read" not in (site / "api/meters.logs.html").read_text()


def test_a_broken_link_or_anchor_fails_the_build(tmp_path):
    for name in ("docs", "meters"):
        shutil.copytree(ROOT / name, tmp_path / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("mkdocs.yml", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    targets = ["nowhere.md", "meters.md#no-such-heading", "../missing.py", "examples/absent.py"]
    with open(tmp_path / "docs/glossary.md", "a") as page:
        page.writelines(f"\n[link]({target})\n" for target in targets)
    done = build(tmp_path, tmp_path / "site")
    warnings = [line for line in done.stderr.splitlines() if "WARNING" in line]
    assert done.returncode != 0
    assert [target for target in targets if not any(target in line for line in warnings)] == []


def test_every_link_and_asset_is_in_the_site(site):
    missing = [
        (page.name, target)
        for page in site.rglob("*.html")
        if page.name != "404.html"  # Only a server shows it, so its paths are absolute.
        for tag, target in re.findall(r'<(\w+) [^>]*?\b(?:href|src)="([^"#]+)', page.read_text())
        if not (page.parent / target).is_file() and not (tag == "a" and target.startswith("https:"))
    ]
    assert missing == []


def test_no_list_or_table_is_shown_as_its_markdown(site):
    """MkDocs needs an empty line before either, where GitHub needs none."""
    unrendered = [
        (page.name, paragraph[:60])
        for page in site.rglob("*.html")
        for paragraph in re.findall(r"<p>(.*?)</p>", page.read_text(), re.S)
        if re.search(r"^(- |1\. |\||:::)", paragraph, re.M)
    ]
    assert unrendered == []


def test_no_diagram_needs_a_script_from_the_network():
    assert [page.name for page in ROOT.glob("docs/*.md") if "```mermaid" in page.read_text()] == []


@pytest.mark.parametrize(
    ("query", "name", "anchor"),
    [("padding", "ranks", "padding"), ("update_stats", "meters", "update_stats")],
)
def test_the_search_works_from_a_disk_without_the_network(site, open_page, query, name, anchor):
    page = open_page(site / "index.html", may_read_files=True)
    page.get_by_role("textbox", name="Search").press_sequentially(query)
    page.locator(f'.md-search-result a[href$="/{name}.html?h={query}#{anchor}"]').click()
    expect(page.locator(f"#{anchor}")).to_be_in_viewport()
