PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test bench format schemas

demo: $(READY)
	rm -f runs/demo/stats.jsonl
	$(BIN)/python docs/examples/digits.py
	$(BIN)/meters validate runs/demo/stats.jsonl
	$(BIN)/meters summary runs/demo/stats.jsonl
	$(BIN)/meters plot runs/demo/stats.jsonl -o runs/demo/plot.png

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q

# `make bench ONLY=steps` runs one file of tests/benchmarks.
bench: $(READY)
	$(BIN)/python -m tests.benchmarks $(ONLY)

format: $(READY)
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# Rewrites the files that follow from the code: see tests/generated.py.
schemas: $(READY)
	$(BIN)/python -m tests.generated

$(READY): pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	@# Only its log reader is used, in a test, so none of its training dependencies.
	$(BIN)/python -m pip install --quiet --no-deps pycls==0.1.1
	touch $@
