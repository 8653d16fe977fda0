# Benchmarks: see tests/benchmarks/README.md. LiteLLM and matplotlib get an environment of their own.
BENCH := .tools/bench

.PHONY: bench chart replay lock-bench

# Only the peers part needs LiteLLM. It runs when it is named, or when ARGS names no part and no baseline.
RUNS_PEERS = $(or $(findstring peers,$(ARGS)),$(if $(filter --part% --baseline%,$(ARGS)),,yes))

bench: $(VENV)/.dev $(if $(RUNS_PEERS),$(BENCH)/.installed) ## Pass options as ARGS="--part targets"
	unshare --net sh -c 'ip link set lo up && $(BIN)/python -m tests.benchmarks.cost --figures $(BENCH)/figures.json $(ARGS)'

chart: $(BENCH)/.installed ## Draw docs/performance.svg from the last comparison with the peers
	$(BENCH)/bin/python tests/benchmarks/cost/chart.py $(BENCH)/figures.json docs/performance.svg

replay: $(VENV)/.runtime ## Pass the recorded runs as ARGS=FILE
	$(BIN)/python -m tests.benchmarks.replay $(ARGS)

$(BENCH)/.installed: requirements/bench.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(BENCH)
	$(UV) pip install --quiet --python $(BENCH) --compile-bytecode -r $<
	touch $@

lock: lock-bench
lock-bench: | $(UV)
	$(COMPILE) requirements/bench.in -o requirements/bench.txt
