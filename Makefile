PYTHON ?= python3
# The newest jax and XLA's GPU compiler need Python 3.12 or later.
PYTHON_NEWER ?= $(firstword $(wildcard $(or $(PYENV_ROOT),$(HOME)/.pyenv)/versions/3.12*/bin/python) python3.12)
VENV ?= .venv
H100 = .venv-h100
NEWEST = .venv-newest
LOWEST = .venv-lowest
LENS3 = .venv-lens3
BIN = $(VENV)/bin
INSTALL = python -m pip install --quiet --no-compile
PYTEST = python -m pytest -n 2 --dist worksteal
QUICK = -m "not slow and not long and not peers and not h100"
# What rests on JAX itself: compiling, sharding, draws, gradients and saving.
ON_JAX = $(addprefix tests/,ensemble objectives/test_objectives.py storage/test_format.py training/test_step.py \
	models/test_functions.py models/test_gradients.py models/test_kernels.py models/test_transformer.py \
	models/test_parts.py::test_it_keeps_the_kernels test_backend.py test_programs.py test_randomness.py test_run.py)
# A few tests that call into each dependency.
EACH_LIBRARY = $(addprefix tests/,test_backend.py test_compilation_cache.py test_sweeps.py \
	test_optimizers.py::test_muon_differs_from_float32_by_the_rounding_of_its_precision \
	test_export.py::test_safetensors_hold_one_seeds_weights_and_config \
	test_cli.py::test_a_sloppy_command_trains_the_same_run \
	test_comparison.py::test_shared_seeds_are_paired_and_others_get_welchs_test \
	analysis/test_arrays.py analysis/test_statistics.py reporting/test_report.py reporting/test_saved.py \
	storage/test_format.py::test_a_format_1_run_resumes_as_its_release_did \
	training/test_runs.py::test_tensorboard_gets_the_metrics \
	studies/test_studies.py::test_a_users_study_has_sections_and_is_rebuilt_from_its_tables \
	training/test_metrics.py::test_wandb_gets_the_log_offline)

.PHONY: install install-cuda demo test test-all test-compat test-long test-matrix test-lens3 test-lowest test-newest test-h100 test-h100-study lint docs gpu-check h100

install: $(VENV)/.core

install-cuda: $(VENV)/.cuda

demo: $(VENV)/.core
	$(BIN)/python launch/reproduce.py --study=addition --scale=quick --only=main

test: lint
	$(BIN)/$(PYTEST) $(QUICK)

test-all: test docs test-long

# XLA's GPU compiler is built for Linux alone.
test-compat: test-lens3 test-lowest test-newest $(if $(filter Linux,$(shell uname)),test-h100)

test-long: $(VENV)/.peers
	$(BIN)/$(PYTEST) -m "(slow or long or peers) and not matrix"

test-matrix: $(VENV)/.dev
	$(BIN)/$(PYTEST) -m "matrix and not h100"

test-lens3: $(LENS3)/.ready
	$(LENS3)/bin/$(PYTEST) -m lens

test-lowest: $(LOWEST)/.ready
	$(LOWEST)/bin/$(PYTEST) $(EACH_LIBRARY)

test-newest: $(NEWEST)/.ready
	$(NEWEST)/bin/$(PYTEST) $(QUICK) $(ON_JAX)

test-h100: $(H100)/.ready
	$(H100)/bin/$(PYTEST) -m "h100 and not matrix" tests/benchmark

test-h100-study: $(H100)/.ready
	$(H100)/bin/$(PYTEST) tests/benchmark/test_h100_study.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	cp site/README.html site/index.html
	@echo "The manual: site/index.html"

# It installs nothing, since a machine with a GPU often has no network.
CHECKED = $(if $(and $(filter file,$(origin PYTHON)),$(wildcard $(VENV)/.cuda)),$(BIN)/python,$(PYTHON))
gpu-check:
	@$(CHECKED) -P arithjax/benchmark/missing.py
	@$(CHECKED) -m arithjax check $(FLAGS)

h100: $(H100)/.ready
	$(H100)/bin/python launch/benchmark.py --target=h100 --precision=bfloat16

$(VENV)/.core: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/$(INSTALL) --editable '.[dev]'
	touch $@

$(VENV)/.docs: $(VENV)/.core
	$(BIN)/$(INSTALL) --editable '.[docs]'
	touch $@

$(VENV)/.cuda: $(VENV)/.core
	$(BIN)/$(INSTALL) --editable '.[cuda]' torch
	touch $@

# torch goes first, so that TransformerLens does not choose another version of it.
$(VENV)/.peers: $(VENV)/.dev
	$(BIN)/$(INSTALL) torch==2.13.0
	$(BIN)/$(INSTALL) --editable '.[peers]' 'transformer-lens>=4'
	touch $@

# It borrows all that it can from the main environment, torch above all.
$(LENS3)/.ready: $(VENV)/.peers
	$(BIN)/python -m venv $(LENS3)
	$(BIN)/python -c 'import site; print(f"import site; site.addsitedir({site.getsitepackages()[0]!r})")' \
		> "$$(echo $(LENS3)/lib/*/site-packages)/borrowed.pth"
	$(LENS3)/bin/$(INSTALL) 'transformer-lens>=3.9,<4'
	touch $@

# Each floor in pyproject.toml becomes a pin. The tests' own tools stay at their newest.
$(LOWEST)/.ready: pyproject.toml
	test -x $(LOWEST)/bin/python || $(PYTHON) -m venv $(LOWEST)
	$(LOWEST)/bin/python tests/floors.py > $(LOWEST)/floors.txt
	$(LOWEST)/bin/$(INSTALL) --constraint $(LOWEST)/floors.txt --editable '.[dev]'
	touch $@

# Nothing is pinned here: this is what a new user gets.
$(NEWEST)/.ready: pyproject.toml
	test -x $(NEWEST)/bin/python || $(PYTHON_NEWER) -m venv $(NEWEST)
	$(NEWEST)/bin/$(INSTALL) --upgrade --editable '.[dev]' jax flax optax orbax-checkpoint
	touch $@

$(H100)/.ready: pyproject.toml
	test -x $(H100)/bin/python || $(PYTHON_NEWER) -m venv $(H100)
	$(H100)/bin/$(INSTALL) --editable '.[dev,h100]'
	touch $@
