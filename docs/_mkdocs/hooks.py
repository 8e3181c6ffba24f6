"""What the site has beyond the pages in docs/: the README as its home, the examples and the API reference.

The pages stay plain Markdown whose links work in the repository, and are adapted here.
"""

import ast
import json
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[2]
DOCS = ROOT / "docs"
LANGUAGES = {".py": "python", ".mjs": "js", ".ipynb": "python"}

# Each public module, and the page that explains it.
MODULES = {
    "meters": "[The meters](../meters.md)",
    "meters.metrics": "[Metrics](../metrics.md)",
    "meters.sinks": "[Sinks](../sinks.md)",
    "meters.integrations.lightning": "[Integrations](../integrations.md#lightning)",
    "meters.integrations.transformers": "[Integrations](../integrations.md#transformers)",
    "meters.logs": "[Reading logs](../logs.md) and [Many runs](../runs.md)",
    "meters.profiling": "[Profiling](../profiling.md)",
    "meters.schemas": "[Records](../records.md), which has each record's keys,",
}
# These lead their pages. The others follow in the order of `__all__`.
MAIN_NAMES = {"TrainMeter", "ValMeter", "Log", "Runs", "Record"}

# A page that is opened from a disk may neither fetch the index nor start a worker from a file. The theme then
# asks for search_index.js. Its own way to start the worker is a script from the network.
SEARCH_FROM_DISK = """if (location.protocol === "file:") {
  const source = URL.createObjectURL(new Blob([%s], { type: "text/javascript" }));
  window.Worker = class extends Worker { constructor() { super(source); } };
}
"""


def on_config(config):
    config.nav += [
        {"API reference": [{module.removeprefix("meters."): f"api/{module}.md"} for module in MODULES]},
        {"Examples": [{path.name: f"examples/{path.stem}.md"} for path in examples()]},
    ]


def on_files(files, config):
    pages = {"index.md": (ROOT / "README.md").read_text("utf-8").replace("](docs/", "](")}
    pages |= {f"api/{module}.md": api_page(module) for module in MODULES}
    pages |= {f"examples/{path.stem}.md": example_page(path) for path in examples()}
    for uri, content in pages.items():
        files.append(File.generated(config, uri, content=content))


def on_page_markdown(markdown, page, **_):
    def adapt(link):
        text, target = link.groups()
        path = (DOCS / page.file.src_uri).parent.joinpath(target).resolve()
        if path in examples():
            return f"[{text}]({target.removesuffix(path.suffix)}.md)"
        # The rest of the repository isn't in the site. A broken link stays, and fails the build.
        return text if path.exists() and not path.is_relative_to(DOCS) else link[0]

    is_example = page.file.src_uri.startswith("examples/")
    return markdown if is_example else re.sub(r"(?<!!)\[([^\[\]]+)\]\(([\w./-]+)\)", adapt, markdown)


def on_post_build(config):
    site = Path(config.site_dir)
    [worker] = site.glob("assets/javascripts/workers/search.*.min.js")
    index = (site / "search/search_index.json").read_text("utf-8")
    (site / "search/search_index.js").write_text(f"var __index = {index}", "utf-8")
    (site / "search/from_disk.js").write_text(SEARCH_FROM_DISK % json.dumps(worker.read_text("utf-8")))


def examples():
    return sorted(path for path in (DOCS / "examples").iterdir() if path.suffix in LANGUAGES)


def example_page(path):
    text = path.read_text("utf-8")
    is_notebook = path.suffix == ".ipynb"
    cells = json.loads(text)["cells"] if is_notebook else [{"cell_type": "code", "source": text}]
    parts = [
        "---\nsearch:\n  boost: 0.3\nhide: [toc]\n---",
        f"# {path.name}",
        f"This is [`docs/examples/{path.name}`]({path.name}){{download}}.",
    ]
    for cell in cells:
        source = "".join(cell["source"]).strip()
        if cell["cell_type"] == "code":
            parts.append(f"````{LANGUAGES[path.suffix]}\n{source}\n````")
        else:
            parts.append(re.sub(r"^#", "##", source, flags=re.M))
    return "\n\n".join(parts)


def api_page(module):
    summary, names = read_module(module)
    # What `meters` itself exports is described once, on its page.
    shared = [] if module == "meters" else [name for name in names if name in read_module("meters")[1]]
    parts = [
        "---\nsearch:\n  boost: 0.7\n---",
        f"# `{module}`",
        summary,
        f"See {MODULES[module]} for the rules and examples.",
    ]
    for name in names:
        if name in shared:
            parts.append(f"## `{name}` {{#{module}.{name}}}\n\nThe same as [`meters.{name}`][meters.{name}].")
        else:
            parts.append(f"::: {module}.{name}\n    options: {json.dumps(options_of(module, name))}")
    return "\n\n".join(parts)


def read_module(module):
    """The first paragraph of its docstring, and its `__all__`."""
    path = ROOT.joinpath(*module.split("."))
    tree = ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text("utf-8"))
    [names] = [
        ast.literal_eval(node.value)
        for node in tree.body
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__"
    ]
    names.sort(key=lambda name: name not in MAIN_NAMES)
    return ast.get_docstring(tree).partition("\n\n")[0], names


def options_of(module, name):
    """Leave out what only a meter, a trainer or the package itself calls."""
    if module.startswith("meters.integrations."):
        return {"members": ["train"]}
    if module == "meters.metrics" and name != "Metric":
        return {"members": False, "inherited_members": False}
    if name in ("Log", "Runs"):  # `read_log` and `read_runs` make them.
        return {"merge_init_into_class": False}
    if module == "meters.schemas" and name not in ("Record", "Progress", "Ram"):  # records.md has their keys.
        return {"members": False, "inherited_members": False}
    return {}
