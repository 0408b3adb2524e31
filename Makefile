PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q --disable-plugin-autoload -p xdist -n 3 --dist worksteal
unexport PYTHONDONTWRITEBYTECODE  # every worker and subprocess would compile what it imports again

.PHONY: demo test test-slow outside real-model calibrate calls bench scale endurance fuzz schemas

demo: .venv/installed
	$(BIN)/evalharness demo

test: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check --quiet .
	$(BIN)/lint-imports --no-cache >/dev/null || $(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	$(PYTEST)

test-slow: .venv/installed-dev
	$(PYTEST) -m slow

outside: .venv/installed-dev .venv/installed-ci
	PATH="$(CURDIR)/$(BIN):$$PATH" pytest -q -m outside $(ARGS)

real-model: .venv/installed-dev
	$(BIN)/pytest -q -s -m real_model

calibrate: .venv/installed
	$(BIN)/python -m benchmarks.calibrate $(ARGS)

bench: .venv/installed-dev
	$(BIN)/python -m benchmarks.speed $(ARGS)

calls scale endurance: .venv/installed-dev
	$(BIN)/python -m benchmarks.$@ $(ARGS)

fuzz: .venv/installed-dev .venv/installed-fuzz
	$(BIN)/python -m tests.fuzz -max_total_time=120 -max_len=1500 $(ARGS)

schemas: .venv/installed
	$(BIN)/python -m evalharness.config.editor_schemas schemas

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/installed-%: pyproject.toml | .venv/pyvenv.cfg
	$(BIN)/pip install --quiet --no-compile --editable '.[$*]'
	@touch $@ .venv/installed
