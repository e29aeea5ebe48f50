PYTHON ?= python3
BIN := .venv/bin
NEW_ENOUGH := 'import sys; sys.version_info >= (3, 11) or sys.exit("permlab needs Python 3.11 or later, and this is %d.%d: name another, as in make PYTHON=python3.11" % sys.version_info[:2])'
PYTEST := $(BIN)/python -m pytest -q

.PHONY: run install test test-slow test-models test-launchers lint benchmark

run: install
	$(BIN)/python train.py experiment=quickstart

install: .venv/has-package

test: .venv/has-test
	$(PYTEST) -n 2 -m "not slow and not models and not launchers"

test-slow: .venv/has-test
	$(PYTEST) -n 2 -m "slow and not models"

test-models: .venv/has-test .venv/has-models
	$(PYTEST) -m models

test-launchers: .venv/has-test .venv/has-slurm .venv/has-ray
	$(PYTEST) -rs -m launchers

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: install
	for name in everything sweeps long_rows audit groups memory files asking ranking verdicts enough leaks seen_rows comparisons; do $(BIN)/python benchmarks/$$name.py || exit 1; done

# An open range for torch would pull the newest build, so the tested versions are given as constraints.
.venv/has-package: pyproject.toml constraints.txt
	@$(BIN)/python -c $(NEW_ENOUGH) 2>/dev/null && test -x $(BIN)/pip || { \
		$(PYTHON) -c $(NEW_ENOUGH) && $(PYTHON) -m venv --clear .venv; }
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/has-%: .venv/has-package
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[$*]"
	touch $@
