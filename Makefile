# The first Python that every pinned package has wheels for: h5py and cityhash have none for 3.14.
SUITS := import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, 13))
# A distribution's build, or another optimized one, is preferred. pyenv's take a tenth longer.
IS_QUICK := import ensurepip, os, sys, sysconfig as c; os.stat(c.get_path("include") + "/Python.h"); \
	assert sys.base_prefix == "/usr" or "--enable-optimizations" in c.get_config_var("CONFIG_ARGS")
passing = $(foreach name,$(2),$(shell $(name) -c '$(1)' 2>/dev/null && echo $(name)))
SUITABLE := $(call passing,$(SUITS),python3 /usr/bin/python3 python3.13 python3.12 python3.11)
PYTHON ?= $(firstword $(call passing,$(IS_QUICK),$(SUITABLE)) $(SUITABLE) python3)
VENV := .venv
BIN := $(VENV)/bin
INSTALL := -m pip install --quiet $(PIP_FLAGS) --constraint constraints.txt --editable

.PHONY: demo test test-all test-long test-tensorflow test-service-jax test-jax test-torch test-large
.PHONY: lint docs bench chaos install constraints

demo: $(VENV)/.service
	$(BIN)/python -m examples.demo

# A file's tests stay in one process, so that they share its fixtures.
ON_TENSORFLOW := KERAS_BACKEND=tensorflow $(BIN)/pytest --ignore tests/large \
	--numprocesses 2 --dist loadfile --no-loadscope-reorder

test: $(VENV)/.dev
	$(ON_TENSORFLOW) -m "not long"

test-long:
	$(MAKE) --jobs 3 test-tensorflow test-service-jax test-jax test-torch
	$(MAKE) test-large

test-all:
	$(MAKE) test
	$(MAKE) test-long

# The long tests on TensorFlow. One borrows JAX, for a worker that has both runtimes.
test-tensorflow: $(VENV)/.dev $(VENV)/jax/.installed
	$(ON_TENSORFLOW) -m long

# The same tests of all that needs a runtime, in an environment with JAX and no TensorFlow.
RUNTIME_TESTS := tests/tasks/training tests/tasks/store/test_stored.py tests/benchmarks \
	$(patsubst %,tests/app/test_%.py,evaluate model recommend sweeps) \
	$(patsubst %,tests/acceptance/test_%.py,compiled_code devices movielens_on_jax threads)
test-service-jax: $(VENV)/service-jax/.installed
	KERAS_BACKEND=jax $(<D)/bin/pytest -p no:cacheprovider $(RUNTIME_TESTS)

# The plugin alone, in an environment with that one backend and none of the service.
test-jax test-torch: test-%: $(VENV)/%/.installed
	KERAS_BACKEND=$* $(VENV)/$*/bin/pytest -p no:cacheprovider tests/plugin tests/test_doc_examples.py

# Each of these takes 10 GB, so nothing runs beside them.
test-large: $(VENV)/.dev $(VENV)/service-jax/.installed
	KERAS_BACKEND=tensorflow $(BIN)/pytest tests/large
	KERAS_BACKEND=jax $(VENV)/service-jax/bin/pytest -p no:cacheprovider tests/large

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.dev
	$(BIN)/python -m docs.reference
	$(BIN)/mkdocs build --strict

# For some parts only: make bench BENCH="peers bags --rounds 4"
bench: $(VENV)/.bench $(patsubst %,$(VENV)/%/.installed,jax torch fbgemm)
	$(BIN)/python -m benchmarks $(BENCH)

# For another run: make chaos CHAOS="--seed 7 --stack sqlite"
chaos: $(VENV)/.dev $(VENV)/service-jax/.installed
	$(BIN)/python -m tests.acceptance.chaos $(CHAOS)
	$(VENV)/service-jax/bin/python -m tests.acceptance.chaos $(CHAOS)

install: $(VENV)/.service

# Pins whatever is installed now.
constraints:
	for env in . service-jax jax torch fbgemm; do $(VENV)/$$env/bin/pip freeze --exclude-editable; done \
		| sed 's/+.*//' | sort --ignore-case --unique > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c '$(SUITS)' || { \
		echo "This needs Python 3.11, 3.12 or 3.13. Install one, or name it: make PYTHON=..."; false; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.service: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Rowwise and TensorFlow into $(VENV). The first time takes a few minutes."
	$(BIN)/python $(INSTALL) '.[service,demo]'
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(INSTALL) '.[service,demo,dev]'
	@touch $@ $(VENV)/.service

$(VENV)/.bench: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/python $(INSTALL) '.[service,bench]'
	@touch $@

$(VENV)/fbgemm/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) . torch fbgemm-gpu-cpu
	@touch $@

# PyTorch is the GPU benchmark's peer.
$(VENV)/service-jax/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python $(INSTALL) '.[service-jax,demo]' hypothesis pytest torch
	@touch $@

$(VENV)/%/.installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(PYTHON) -m venv $(VENV)/$*
	$(VENV)/$*/bin/python $(INSTALL) . $* hypothesis pytest
	@touch $@
