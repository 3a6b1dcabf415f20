PYTHON ?= python3
RANKS ?= 16
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)

.PHONY: bench test lint

bench: .venv/bench.installed
	"$(BIN)/mpirun" -n $(RANKS) "$(BIN)/python" -m ringcoll.bench

test: lint
	"$(BIN)/python" -m pytest

lint: .venv/test.installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"

.venv/pyvenv.cfg:
	$(PYTHON) -m venv .venv

.venv/bench.installed: .venv/pyvenv.cfg pyproject.toml setup.py
	"$(BIN)/pip" install -q -e ".[mpich]"
	touch $@

.venv/test.installed: .venv/pyvenv.cfg pyproject.toml setup.py
	"$(BIN)/pip" install -q -e ".[mpich,plot,dev]"
	touch $@
