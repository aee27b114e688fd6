PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark docs raspberry-pi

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

# Runs every rule and the monitor as a Cortex-A72; ONLY=past picks some. It needs micromamba, and
# Debian's qemu-user and libc6-arm64-cross. Numba is told the processor, as it would read the host's.
PI ?= build/raspberry-pi
raspberry-pi: export HOST_RESULTS := $(PI)/host.npy
raspberry-pi: $(VENV)/.has-dev $(PI)/.has-packages
	$(BIN)/python -m tests.raspberry_pi
	PYTHONPATH=src:$(PI)/packages NUMBA_CACHE_DIR=$(PI)/cache NUMBA_CPU_NAME=cortex-a72 \
		qemu-aarch64 -cpu cortex-a72 -L /usr/aarch64-linux-gnu $(PI)/python/bin/python \
		-m pytest --verbose tests/raspberry_pi.py -k "$(ONLY)"

$(PI)/.has-packages: pyproject.toml | $(BIN)/python
	micromamba create --quiet --yes --prefix $(PI)/python --platform linux-aarch64 \
		--channel conda-forge python=3.11
	$(BIN)/python -m pip install --quiet --upgrade --target $(PI)/packages --python-version 3.11 \
		--platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --only-binary :all: \
		. pytest hypothesis
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-package: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
