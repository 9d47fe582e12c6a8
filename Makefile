PYTHON ?= python3
# XLA's GPU compiler needs Python 3.12 or later, in an environment of its own.
PYTHON_H100 ?= $(firstword $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.12*/bin/python) python3.12)
VENV ?= .venv
H100 = .venv-h100
BIN = $(VENV)/bin
INSTALL = pip install --quiet --no-compile
PYTEST = pytest -n 2 --dist worksteal
FAST = -m "not slow and not long and not peers and not h100"

.PHONY: install demo test test-fast test-all lint gpu-check h100

install: $(VENV)/.core

demo: $(VENV)/.core
	$(BIN)/python launch/reproduce.py --study=addition --scale=quick --only=main

test: lint
	$(BIN)/$(PYTEST) -m "not long and not peers and not h100"

# Leaves out other processes too.
test-fast: $(VENV)/.dev
	$(BIN)/$(PYTEST) $(FAST)

# Adds the long tests, the PyTorch peers, and the H100 compiler, whose environment also tries a newer jax.
test-all: test $(VENV)/.peers $(H100)/.ready
	$(BIN)/$(PYTEST) -m "long or peers"
	$(H100)/bin/$(PYTEST) -m h100
	JAX_PLATFORMS=cpu $(H100)/bin/$(PYTEST) $(FAST)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Uses the Python that is there if it has our dependencies, and otherwise installs them.
gpu-check:
	@if $(PYTHON) -c 'import arithjax.benchmark.check' 2>/dev/null; then $(PYTHON) -m arithjax check; \
	else $(MAKE) $(VENV)/.cuda && $(BIN)/python -m arithjax check; fi

h100: $(H100)/.ready
	$(H100)/bin/python launch/benchmark.py --target=h100 --precision=bfloat16

$(VENV)/.core: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.cuda: $(VENV)/.core
	$(BIN)/$(INSTALL) --editable '.[cuda]' torch
	touch $@

# torch goes first, so that TransformerLens does not choose another version of it.
$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/$(INSTALL) torch==2.13.0
	$(BIN)/$(INSTALL) --editable '.[peers]'
	touch $@

$(H100)/.ready: pyproject.toml
	test -x $(H100)/bin/python || $(PYTHON_H100) -m venv $(H100)
	$(H100)/bin/$(INSTALL) --editable '.[dev,h100]'
	touch $@
