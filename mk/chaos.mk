# Faults, a soak and a large history, against real processes. They need Linux and redis-server or valkey-server.
.PHONY: chaos chaos-short soak scale

chaos: $(VENV)/.dev ## Pass options as ARGS="--seed 2 --store redis"
	$(BIN)/python -m tests.chaos.faults $(ARGS)

chaos-short: $(VENV)/.dev
	$(BIN)/python -m tests.chaos.faults --short $(ARGS)

soak: $(VENV)/.dev ## 30 minutes, or ARGS="--minutes 120"
	$(BIN)/python -m tests.chaos.soak $(ARGS)

scale: $(VENV)/.dev ## Needs root. Name parts as ARGS="history sizes"
	unshare --net sh -c 'ip link set lo up && $(BIN)/python -m tests.benchmarks.scale $(ARGS)'
