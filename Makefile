PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PIP_FLAGS = --quiet --no-compile

.PHONY: install demo test test-fast lint

install: $(VENV)/.core

demo: $(VENV)/.core
	$(BIN)/python launch/reproduce.py --study=addition --scale=quick

test: lint $(VENV)/.peers
	$(BIN)/pytest -n 2 --dist worksteal

# Leaves out long training, other processes and PyTorch.
test-fast: $(VENV)/.dev
	$(BIN)/pytest -n 2 --dist worksteal -m "not slow and not peers"

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(VENV)/.core: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(PIP_FLAGS) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[dev]'
	touch $@

# torch goes first, so that TransformerLens does not choose another version of it.
$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/pip install $(PIP_FLAGS) torch==2.13.0
	$(BIN)/pip install $(PIP_FLAGS) --editable '.[peers]'
	touch $@
