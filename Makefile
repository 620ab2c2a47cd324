# Each target sets up all that it needs, in a virtual environment of its own.
PYTHON ?= python3
BIN := .venv/bin
WORKERS ?= 2
PARALLEL := -n $(WORKERS) --dist worksteal
LINTERS := lint-types lint-imports lint-code lint-format
# The tests start many interpreters, each of which would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo check test lint $(LINTERS) hooks test-no-torch test-lowest test-install test-install-torch \
	test-anemoi benchmark

demo: .venv/.core
	$(BIN)/vmdp demo

check: lint
	$(BIN)/pytest $(PARALLEL) -m "not slow"

test: lint
	$(BIN)/pytest $(PARALLEL)

lint: .venv/.dev
	@$(MAKE) --no-print-directory --jobs --keep-going --output-sync $(LINTERS)

lint-types:
	$(BIN)/mypy

lint-imports:
	$(BIN)/lint-imports

lint-code:
	$(BIN)/ruff check .

lint-format:
	$(BIN)/ruff format --check .

hooks: .venv/.dev
	$(BIN)/pre-commit install

# With the newest libraries that another Python gets: make test-no-torch PYTHON=python3.12
test-no-torch:
	$(PYTHON) -m venv --clear .venv-no-torch
	.venv-no-torch/bin/pip install --quiet -e ".[test]"
	.venv-no-torch/bin/pytest $(PARALLEL) --ignore tests/neural_lam --ignore tests/torch

# The same tests, with the lowest version that pyproject.toml allows of each library.
test-lowest:
	$(PYTHON) -m venv --clear .venv-lowest
	grep -oE '"[A-Za-z0-9_-]+(\[[a-z]+\])?>=[0-9.]+' pyproject.toml \
		| sed -E 's/"//; s/\[.*\]//; s/>=/==/' > .venv-lowest/constraints.txt
	.venv-lowest/bin/pip install --quiet --constraint .venv-lowest/constraints.txt -e ".[test]"
	.venv-lowest/bin/pytest $(PARALLEL) --ignore tests/neural_lam --ignore tests/torch

# The demo from a wheel and from a git URL, each in a clean environment outside the checkout.
test-install:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; cd "$$work"; \
	$(PYTHON) -m venv builder; builder/bin/pip wheel --quiet --no-deps "$(CURDIR)"; \
	for source in *.whl "git+file://$(CURDIR)"; do \
		$(PYTHON) -m venv --clear env; env/bin/pip install --quiet "$$source"; env/bin/vmdp demo; \
	done

# The guide to downscaling from a wheel with only the extra `torch`, which must not bring neural-lam.
test-install-torch:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; cd "$$work"; \
	$(PYTHON) -m venv env; env/bin/pip wheel --quiet --no-deps "$(CURDIR)"; \
	env/bin/pip install --quiet --no-compile torch==2.13.0 "$$(echo *.whl)[torch]"; \
	if env/bin/pip list | grep -iE 'neural.lam|lightning'; then exit 1; fi; \
	env/bin/vmdp demo downscaling; cd downscaling; \
	sed -n '/^```python/,/^```/{/^```/!p}' "$(CURDIR)/docs/how-to/downscale-with-a-u-net.md" > guide.py; \
	test -s guide.py; ../env/bin/python guide.py

# The guide on anemoi, and a comparison of what anemoi reads with xarray.
test-anemoi: .venv-anemoi/.installed
	.venv-anemoi/bin/python tests/anemoi/with_real_anemoi.py

benchmark: .venv/.dev .venv-anemoi/.installed
	$(BIN)/pip install --quiet -e ".[benchmarks]"
	$(BIN)/python -m benchmarks

.venv/.core: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -e .
	touch $@

# Compiling all of these packages takes minutes, and the tests import only a small part.
.venv/.dev: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile torch==2.13.0 -e ".[dev]"
	touch $@

# As the guide installs it. The benchmark also wants the zarr that anemoi pins, which goes beside the other.
.venv-anemoi/.installed: pyproject.toml
	$(PYTHON) -m venv --clear .venv-anemoi
	.venv-anemoi/bin/pip install --quiet --no-compile \
		$$(sed -n 's/^pip install anemoi/anemoi/p' docs/how-to/train-with-anemoi.md)
	.venv-anemoi/bin/pip install --quiet --no-compile --no-deps --target .venv-anemoi/zarr2 \
		$$(.venv-anemoi/bin/pip freeze | grep -E '^(zarr|numcodecs)==')
	.venv-anemoi/bin/pip install --quiet --no-compile -e .
	touch $@
