PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Modules are compiled when first imported, which spares the thousands that never are.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := install --quiet --no-compile

LOWEST := $(abspath $(VENV))/lowest
NEWEST := $(abspath $(VENV))/newest
ENGINES := $(abspath $(VENV))/engines
DEMO := recommend sample_traces/shared-prefix.jsonl.gz --model llama-3.1-8b --hbm 16GiB --dram 64GiB

.PHONY: demo gpu-check test test-bounds test-engines test-lowest test-newest test-suite lint

demo: $(VENV)/.installed
	$(BIN)/kvtune $(DEMO)

# Side by side, since mypy uses one core.
test: $(VENV)/.installed-dev
	$(MAKE) --no-print-directory --jobs 2 lint test-suite

test-suite: $(VENV)/.installed-dev
	$(BIN)/pytest -n auto --dist worksteal

# Every policy, the cache core, the fleet and the analysis, with each array index checked.
# At these sizes, optimizing takes longer than it saves, though the drivers then can't be cached.
test-bounds: $(VENV)/.installed-dev
	NUMBA_BOUNDSCHECK=1 NUMBA_OPT=0 $(BIN)/pytest -n auto -W "ignore:Cannot cache" \
		tests/policies/test_every_policy.py tests/cache tests/analysis \
		tests/sim/test_scheduler.py tests/sim/test_routing.py tests/sim/test_allocators.py \
		tests/sim/test_shared_store.py tests/sim/test_transfers.py tests/sim/test_waiting.py \
		tests/sim/test_deployments.py

# Real vLLM and SGLang servers with their GPU stubbed out, from an environment of their own.
test-engines: $(VENV)/.installed-dev $(ENGINES)/.installed
	KVTUNE_ENGINES_PYTHON=$(ENGINES)/bin/python $(BIN)/pytest -n auto --dist loadfile tests/servers

# A wheel, with the lowest versions that pyproject.toml allows. pip only warns of a yanked one.
test-lowest:
	$(PYTHON) -m venv --clear $(LOWEST)
	$(LOWEST)/bin/pip wheel --quiet --no-deps --wheel-dir $(LOWEST) .
	$(LOWEST)/bin/pip $(INSTALL) $(LOWEST)/*.whl hypothesis jsonschema pytest pytest-xdist pyyaml \
		$$(sed -n 's/^    "\([a-z0-9-]*\)>=\([0-9.]*\).*/\1==\2/p' pyproject.toml) 2> $(LOWEST)/pip.log \
		|| { cat $(LOWEST)/pip.log; false; }
	! grep yanked $(LOWEST)/pip.log
	$(LOWEST)/bin/kvtune $(DEMO)
	NUMBA_CACHE_DIR=$(LOWEST)/kernels $(LOWEST)/bin/pytest -n auto --dist worksteal \
		tests/native tests/policies/test_interface.py tests/traces

# The last commit by its git URL, with the newest versions.
test-newest:
	$(PYTHON) -m venv --clear $(NEWEST)
	$(NEWEST)/bin/pip $(INSTALL) git+file://$(CURDIR)
	$(NEWEST)/bin/kvtune $(DEMO)

# The tests, the kernels' speed and `validate` on a card. One failure doesn't stop the rest.
# With TRITON_INTERPRET=1 it runs toy shapes on the CPU, which checks only this recipe.
gpu-check: $(VENV)/.installed-dev
	$(BIN)/python -c 'import os, sys, torch; \
		torch.cuda.is_available() or os.getenv("TRITON_INTERPRET") or sys.exit("No GPU was found.")'
	failed=0; { \
		$(BIN)/pytest -q -n 4 tests/gpu || failed=1; \
		$(BIN)/python benchmarks/gpu.py --tune sample_traces/chat.jsonl.gz || failed=1; \
	} > gpu-check.txt; cat gpu-check.txt; exit $$failed

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(ENGINES)/.installed: tests/servers/requirements.txt tests/servers/engines.txt
	$(PYTHON) -m venv $(ENGINES)
	$(ENGINES)/bin/pip $(INSTALL) -r tests/servers/requirements.txt
	$(ENGINES)/bin/pip $(INSTALL) --no-deps -r tests/servers/engines.txt
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip $(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip $(INSTALL) --editable ".[dev]"
	touch $@ $(VENV)/.installed
