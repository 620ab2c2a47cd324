# Each target sets up all that it needs, in a virtual environment of its own.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint test-no-torch benchmark

demo: .venv/.core
	$(BIN)/vmdp demo

test: lint
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# With the newest libraries that another Python gets: make test-no-torch PYTHON=python3.12
test-no-torch:
	$(PYTHON) -m venv --clear .venv-no-torch
	.venv-no-torch/bin/pip install --quiet -e ".[test]"
	.venv-no-torch/bin/pytest -n 2 --dist loadfile --ignore tests/neural_lam

benchmark: .venv/.dev
	$(BIN)/pip install --quiet -e ".[benchmarks]"
	$(BIN)/python -m benchmarks

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet torch==2.13.0 -e ".[dev]"
	touch $@
