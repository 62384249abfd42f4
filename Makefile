# Set these on the command line, as in `make run PORT=9000`. The environment is not read, because
# some shells export HOST as the machine's name.
PYTHON = python$(PYTHON_VERSION)
HOST = 127.0.0.1
PORT = 8000
SIZE = full
FUZZ_SECONDS = 600
# MLServer, a peer in `make bench`, runs on nothing newer than 3.12.
MLSERVER_PYTHON = python3.11
ARGS =

BIN = .venv/bin
PYTHON_VERSION := $(shell cat .python-version)

.PHONY: run test test-packaging soak fuzz lint bench openapi pins

run: .venv/installed
	$(BIN)/logitd serve --host $(HOST) --port $(PORT) $(ARGS)

test: .venv/installed-test
	$(BIN)/pytest -n 2 $(ARGS)

test-packaging: .venv/installed-test
	$(BIN)/pytest -n 2 -m packaging tests/packaging $(ARGS)

# Serial, because the tests measure latency. SIZE=short runs a tenth of the workload.
soak: .venv/installed-test
	$(BIN)/pytest -m soak tests/soak -rP --size $(SIZE) $(ARGS)

fuzz: .venv/installed-test
	$(BIN)/pytest tests/fuzz --verbose --capture=no --hypothesis-profile fuzz \
		--fuzz-seconds $(FUZZ_SECONDS) $(ARGS)

lint: .venv/installed-lint .venv/scipy-stubs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/installed-bench .venv/peers/mlserver/made .venv/peers/dask-ml/made
	$(BIN)/python -m benchmarks $(ARGS)

# Uses a temporary file, so that a failure leaves the old file intact.
openapi: .venv/installed
	$(BIN)/logitd openapi > .venv/openapi.yaml
	mv .venv/openapi.yaml openapi.yaml

# One version of each package for every platform. Pins that satisfy the requirements are kept, unless ARGS=--upgrade.
# Platform markers are dropped, since a constraint installs nothing by itself.
pins: | $(BIN)/pip
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile pyproject.toml --quiet --all-extras --universal \
		--python-version $(PYTHON_VERSION) --fork-strategy fewest --no-annotate \
		--custom-compile-command 'make pins' --output-file constraints.txt $(ARGS)
	sed 's/ ;.*//' constraints.txt > .venv/constraints.txt
	mv .venv/constraints.txt constraints.txt

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/installed-%: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	@touch $@ .venv/installed

.venv/peers/mlserver/made:
	$(MLSERVER_PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet mlserver==1.7.1 mlserver-sklearn==1.7.1 httptools
	@touch $@

# dask-ml needs numba, which would hold numpy back, and its L-BFGS an older SciPy.
.venv/peers/dask-ml/made:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet dask-ml==2025.1.0 'numba>=0.68' 'scipy<1.18'
	@touch $@

# Without their requirements, which would hold numpy below 2.6. Only mypy reads them.
.venv/scipy-stubs: Makefile | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps \
		scipy-stubs==1.18.1.3 optype==0.20.0 numpy-typing-compat==20261209.2.6
	@touch $@

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < tuple(map(int, sys.argv[1].split("."))))' \
		$(PYTHON_VERSION) || { \
		echo "logitd needs Python $(PYTHON_VERSION), and $(PYTHON) is missing or older." \
			"Install it, or name it: make run PYTHON=/path/to/python" >&2; \
		exit 1; }
	$(PYTHON) -m venv .venv
