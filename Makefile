# Every target sets up what it needs, in .venv and in the cache folder. Your own torch and vLLM are
# never touched.
PYTHON ?= python3
TORCH ?= torch==2.13.0
SPECVIEW_RIG ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/specview-rig/0.36.0
export SPECVIEW_RIG
BIN := .venv/bin

.PHONY: run test test-fast test-all test-whatif test-older test-lowest lint format \
	rig bench fuzz check-gpu check-wheel check-install drafters examples pictures

run: .venv/app
	@$(BIN)/specview $(ARGS)

# tests/tiers.py says what each target runs. LANES=0 runs one test at a time.
LANES ?= 2
PYTEST = $(BIN)/pytest --numprocesses=$(LANES) --dist=loadgroup

test-fast: .venv/tools
	$(PYTEST) --tier=fast $(ARGS)

test: .venv/dev rig
	$(PYTEST) --tier=main $(ARGS)

test-all: test
	$(PYTEST) --tier=rest $(ARGS)

test-older: .venv/dev
	$(BIN)/python -m tests.rig.check_release 0.23.0 0.27.1 0.35.0

test-whatif: .venv/dev rig
	$(BIN)/pytest tests/engine/vllm/rig/whatif_proof.py $(ARGS)

test-lowest: .venv/dev
	$(BIN)/python -m scripts.check_install lowest

check-wheel: .venv/dev
	$(BIN)/python -m scripts.check_install wheel

check-install: .venv/dev
	$(BIN)/python -m scripts.check_install all

check-gpu: .venv/dev
	$(BIN)/python -m benchmarks.check_gpu $(ARGS)

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: .venv/tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

bench: .venv/dev
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: .venv/dev
	$(BIN)/pip install --quiet atheris
	$(BIN)/python -m tests.fuzz $(ARGS)

# About 160 minutes of one core. A run that was stopped goes on from what WORK holds.
WORK ?= build/drafters
drafters: .venv/app
	OMP_NUM_THREADS=1 $(BIN)/python -m scripts.drafters $(WORK) $(ARGS)

examples: .venv/dev rig
	$(BIN)/python -m scripts.make_examples $(ARGS)

pictures: .venv/app
	$(BIN)/python -m scripts.make_demo
	$(BIN)/python -m scripts.make_screenshot
	$(BIN)/python -m scripts.make_race_film

# vLLM's wheel is for Linux alone; elsewhere the tests that need it are skipped, and say why.
rig:
ifeq ($(shell uname -s),Linux)
	@test -e "$(SPECVIEW_RIG)/ready" || tests/rig/make-env "$(SPECVIEW_RIG)"
endif

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "specview needs Python 3.11 or newer: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

.venv/app: pyproject.toml | $(BIN)/python
	@echo "Installing specview and torch into .venv (once, a few minutes)"
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[torch]"
	@touch $@

.venv/tools: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable ".[dev]"
	@touch $@

.venv/dev: .venv/app .venv/tools
	@touch $@
