PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark docs

demo: $(VENV)/.has-package
	$(BIN)/eigenstream demo

test: $(VENV)/.has-dev
	$(BIN)/pytest --numprocesses auto --dist worksteal --quiet

lint: $(VENV)/.has-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# Rewrites the measured figures in docs/. Those on public data sets need DATA=FOLDER.
benchmark: $(VENV)/.has-bench
	$(BIN)/python -m benchmarks $(if $(DATA),--data $(DATA))

docs: $(VENV)/.has-dev
	$(BIN)/python docs/build_reference.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
