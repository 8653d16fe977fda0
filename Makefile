PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
COMPILE := $(UV) pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate
# The tests with real SDKs, frameworks and agent programs, which are slow. `make test-real` runs them, and `make test` does not.
AGENT_TESTS := $(wildcard tests/real/test_*.py)

.DEFAULT_GOAL := test
.PHONY: run demo test lint lock

run: $(VENV)/.runtime ## Start the proxy; pass flags as ARGS="--max-turns 20"
	$(BIN)/turnstop serve $(ARGS)

demo: $(VENV)/.runtime
	$(BIN)/turnstop demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 3 $(AGENT_TESTS:%=--ignore=%) --ignore=tests/deploy $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock: $(UV)
	$(COMPILE) pyproject.toml --extra aws --extra otel --extra valkey --generate-hashes -o requirements/runtime.txt
	$(COMPILE) pyproject.toml --extra aws --extra otel --extra valkey --group dev -c requirements/runtime.txt -o requirements/dev.txt

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.runtime: requirements/runtime.txt pyproject.toml | $(UV)
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode -r requirements/runtime.txt
	$(UV) pip install --quiet --python $(VENV) --no-deps -e .
	touch $@

$(VENV)/.dev: requirements/dev.txt $(VENV)/.runtime
	$(UV) pip install --quiet --python $(VENV) --compile-bytecode -r requirements/dev.txt
	touch $@

include $(wildcard mk/*.mk)
