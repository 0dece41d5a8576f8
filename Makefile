# `make run` and `make test` set up .venv first. Pass options as in `make run ARGS="--scale smoke"`.
PYTHON ?= python3
BIN = .venv/bin

.PHONY: run test lint install gpu-check

run: .venv/installed
	$(BIN)/cotsweep run sweeps/fig4.yaml $(ARGS)

# Three workers suit two cores, since the cluster tests mostly wait.
test: .venv/installed-dev
	$(BIN)/pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: .venv/installed-dev

# It installs nothing. PART=... runs one part, and CPU=1 tries it without a GPU: see docs/gpu.md.
gpu-check:
	$(PYTHON) -m cotsweep.bench.gpu $(PART) $(if $(CPU),--cpu)

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(PIP_FLAGS) -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q $(PIP_FLAGS) -c constraints.txt -e '.[dev]'
	touch .venv/installed $@
