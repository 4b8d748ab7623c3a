PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD := pyproject.toml sigmamem_jax/kernels/fused.cc

.PHONY: demo test lint mutate bench

demo: $(VENV)/.base
	$(BIN)/sigmamem demo

test: $(VENV)/.test
	$(BIN)/pytest -n 2 $(TESTS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutate: $(VENV)/.test
	$(BIN)/python tests/mutate.py

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/replay.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.base: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

# A stamp for each extra, so that it is installed once. dev includes test.
$(VENV)/.%: $(BUILD) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/.base $(if $(filter dev,$*),$(VENV)/.test)
