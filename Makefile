PYTHON ?= python3
BIN := .venv/bin
DEMO_READY := .venv/.demo-ready
READY := .venv/.ready
DOCS := .venv-docs
OLDEST := .venv-oldest
OLDEST_TESTS := $(addprefix tests/,cli integrations logs meter metrics profiling report runtime schemas sinks)
# Each worker imports torch and starts ranks of its own, so more than a few only cost memory.
PYTEST_FLAGS := -q --numprocesses auto --maxprocesses 4 --dist loadfile
PYTEST := $(BIN)/pytest $(PYTEST_FLAGS)

.PHONY: demo docs picture test test-quick test-oldest lint bench format schemas

demo: $(DEMO_READY)
	rm -f runs/demo/stats.jsonl
	$(BIN)/python docs/examples/digits.py
	$(BIN)/meters validate runs/demo/stats.jsonl
	$(BIN)/meters summary runs/demo/stats.jsonl
	$(BIN)/meters plot runs/demo/stats.jsonl -o runs/demo/plot.png
	$(BIN)/meters report runs/demo/stats.jsonl -o runs/demo/report.html
	$(BIN)/meters check runs/demo/stats.jsonl

# The README's picture of the report. It needs Chromium.
picture: $(READY)
	$(BIN)/python -m tests.picture

# The manual as a site: open site/index.html.
docs: $(DOCS)/.ready
	$(DOCS)/bin/mkdocs build

test: lint $(DOCS)/.ready
	$(PYTEST)

test-quick: $(READY)
	$(PYTEST) -m "not slow"

# NumPy's lower bound has no build for Python 3.12 or later: `make test-oldest PYTHON=python3.10`.
test-oldest: $(OLDEST)/.ready
	$(OLDEST)/bin/pytest $(PYTEST_FLAGS) $(OLDEST_TESTS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# `make bench ONLY=steps` runs one file of tests/benchmarks.
bench: $(READY)
	$(BIN)/python -m tests.benchmarks $(ONLY)

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Rewrites the files that follow from the code: see tests/generated.py.
schemas: $(READY)
	$(BIN)/python -m tests.generated

$(DEMO_READY): pyproject.toml requirements-demo.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-demo.txt
	touch $@

$(READY): $(DEMO_READY) requirements-dev.txt
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	@# Only its log reader is used, in a test, so none of its training dependencies.
	$(BIN)/python -m pip install --quiet --no-deps pycls==0.1.1
	touch $@

$(DOCS)/.ready: requirements-docs.txt
	$(PYTHON) -m venv $(DOCS)
	$(DOCS)/bin/python -m pip install --quiet -r requirements-docs.txt
	touch $@

# Each `name>=version` of pyproject.toml becomes a pin, so bounds that can't be installed together are an error.
$(OLDEST)/.ready: pyproject.toml requirements-oldest.txt
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet uv
	grep -oE '[A-Za-z0-9_.-]+>=[0-9.]+' pyproject.toml | sed 's/>=/==/' | sort -u > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/uv pip install --quiet --compile-bytecode --python $(OLDEST)/bin/python -r requirements-oldest.txt \
		--constraints $(OLDEST)/bounds.txt --build-constraints $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --no-deps pycls==0.1.1
	touch $@
