PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable

.PHONY: demo test lint bench install constraints

demo: $(VENV)/.service
	$(BIN)/python -m examples.demo

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 2

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.service
	$(BIN)/python -m benchmarks.step

install: $(VENV)/.service

# Pins whatever is installed now.
constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Rowwise needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.service: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing Rowwise and TensorFlow into $(VENV). The first time takes a few minutes."
	$(INSTALL) '.[service,demo]'
	@touch $@

$(VENV)/.dev: $(VENV)/.service
	$(INSTALL) '.[service,demo,dev]'
	@touch $@
