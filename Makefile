PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BUILD := pyproject.toml constraints.txt $(wildcard sigmamem_jax/kernels/*.cc sigmamem_jax/kernels/*.h)
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint mutate bench constraints

demo: $(VENV)/.base
	$(BIN)/sigmamem demo

test: $(VENV)/.test
	$(BIN)/pytest -n 2 --dist loadfile $(or $(TESTS),-m "not slow")

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

mutate: $(VENV)/.test
	$(BIN)/python tests/mutate.py

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/replay.py

# Moves every dependency to its newest allowed version. Commit the result once .ci/run passes.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 --upgrade \
		--no-annotate --custom-compile-command "make constraints" --quiet --output-file constraints.txt

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "uv<0.14"

$(VENV)/.base: $(BUILD) | $(BIN)/uv
	$(INSTALL) .
	touch $@

# A stamp for each extra, so that it is installed once. dev includes test.
$(VENV)/.%: $(BUILD) | $(BIN)/uv
	$(INSTALL) '.[$*]'
	touch $@ $(VENV)/.base $(if $(filter dev,$*),$(VENV)/.test)
