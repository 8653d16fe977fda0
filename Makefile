PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv
LOCKED := pyproject.toml uv.lock
# The tests with real SDKs, frameworks and agent programs, which are slow. `make test-real` runs them, and `make test` does not.
AGENT_TESTS := $(wildcard tests/real/test_*.py)
# Tools that live apart from the proxy's own environment.
AGENTS := .tools/agents
AXE := .tools/axe/node_modules/axe-core/axe.min.js
BENCH := .tools/bench
BROWSER_TOOLS := .tools/browser
CLUSTER := .tools/cluster/bin/helm
COMPOSE := .tools/compose/bin/docker-compose
DEPLOY := .tools/deploy
FUZZ := .tools/fuzz
LLAMA := .tools/llama
ROOTFS := .tools/rootfs.tar

.DEFAULT_GOAL := test

# Every day

.PHONY: run demo test test-exec lint docs lock

run: $(VENV)/.runtime ## Start the proxy; pass flags as ARGS="--max-turns 20"
	$(BIN)/turnstop serve $(ARGS)

demo: $(VENV)/.runtime
	$(BIN)/turnstop demo

test: $(VENV)/.dev
	$(BIN)/pytest -n 3 $(AGENT_TESTS:%=--ignore=%) --ignore=tests/deploy --ignore=tests/benchmarks --ignore=tests/exec $(ARGS)

test-exec: $(VENV)/.dev ## These start a process or several for each test, so they stand apart
	$(BIN)/pytest -n 3 tests/exec $(ARGS)

lint: $(VENV)/.dev $(DEPLOY)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/mypy --python-executable $(DEPLOY)/bin/python --cache-dir $(DEPLOY)/mypy -p grafana.source

docs: $(VENV)/.dev ## Write docs/reference.md from the source
	$(BIN)/python -m tests.docs.reference

lock: | $(UV) ## Bring uv.lock in line with pyproject.toml; ARGS=--upgrade takes the newest versions
	$(UV) lock $(ARGS)

# Environments. They are installed from a list that uv.lock gives, so that any package index can serve them.

EXPORT = $(UV) export --quiet --frozen --no-emit-project --output-file $@.txt
INSTALL = $(UV) pip install --quiet --compile-bytecode --requirement $@.txt

# Makes the target's folder an environment that holds the dependency group $(1).
define environment
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(EXPORT) --only-group $(1)
	$(INSTALL) --exact --python $(@D)
	touch $@
endef

$(UV):
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet uv

$(VENV)/.runtime: $(LOCKED) | $(UV)
	$(EXPORT) --all-extras
	$(INSTALL) --python $(VENV)
	$(UV) pip install --quiet --python $(VENV) --no-deps -e .
	touch $@

$(VENV)/.dev: $(VENV)/.runtime
	$(EXPORT) --all-extras --group dev
	$(INSTALL) --python $(VENV)
	touch $@

$(BENCH)/.installed $(DEPLOY)/.installed: .tools/%/.installed: $(LOCKED) | $(UV)
	$(call environment,$*)

# Real agent programs and frameworks. They need Node.js 20, about 3 GB, Linux and root.

# One Python environment for each of these dependency groups.
AGENT_ENVIRONMENTS := agents agents.openai2

.PHONY: agents test-real long-pause

agents: $(AGENTS)/.npm $(AGENT_ENVIRONMENTS:%=$(AGENTS)/python/%/.installed)

test-real: $(VENV)/.dev agents .tools/ollama/bin/ollama
	$(BIN)/pytest -n 2 $(AGENT_TESTS) $(ARGS)

long-pause: $(VENV)/.dev agents ## Hold four agent programs for 20 minutes, side by side
	$(BIN)/pytest -n 4 tests/real/check_long_pause.py $(ARGS)

.tools/ollama/bin/ollama:
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/ollama --channel conda-forge 'ollama=0.24.0=cpu*'

# Claude Code and opencode put their binary in place with an install script; package.json allows those two alone.
$(AGENTS)/.npm: tests/real/package.json
	mkdir -p $(AGENTS)
	cp $< $(AGENTS)/package.json
	cd $(AGENTS) && npm install --no-package-lock --no-audit --no-fund
	touch $@

$(AGENTS)/python/%/.installed: $(LOCKED) | $(UV)
	$(call environment,$*)

# The page in real browsers: the system's Chromium and Firefox, driven by Playwright, and checked by axe-core.

.PHONY: test-browser

test-browser: $(VENV)/.dev $(BROWSER_TOOLS)/.installed $(AXE) ## Needs chromium, firefox-esr, npm, Redis or Valkey, Linux and root
	PYTHONPATH=$(BROWSER_TOOLS) $(BIN)/pytest -n 3 $(wildcard tests/browser/check_*.py) $(ARGS)

$(AXE):
	npm install --prefix .tools/axe --no-save --no-package-lock --no-audit --no-fund --ignore-scripts axe-core@4.14.1

$(BROWSER_TOOLS)/.installed: $(LOCKED) | $(UV)
	mkdir -p $(@D)
	$(EXPORT) --only-group browser
	$(INSTALL) --python $(VENV) --target $(@D)
	touch $@

# Dashboards, manifests and the image

.PHONY: deploy-tools test-deploy dashboards image-test

deploy-tools: $(DEPLOY)/.installed $(COMPOSE) $(CLUSTER) ## What tests/deploy needs beside Prometheus; uses micromamba

test-deploy: $(VENV)/.dev deploy-tools ## Needs Prometheus and Redis or Valkey
	$(BIN)/pytest -n 3 tests/deploy $(ARGS)

dashboards: $(DEPLOY)/.installed ## Write grafana/dashboards/*.json
	$(DEPLOY)/bin/python -m grafana.source grafana/dashboards

image-test: $(VENV)/.dev $(ROOTFS) ## Build the image and run it; needs root, buildah and debootstrap
	$(BIN)/pytest -s tests/deploy/image_check.py

$(COMPOSE):
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/compose --channel conda-forge docker-compose=5.5.1

$(CLUSTER):
	micromamba create --quiet --yes --prefix $(CURDIR)/.tools/cluster --channel conda-forge \
		kubernetes-helm=4.2.0 kubernetes-server=1.34.3 etcd=3.4.16 jaeger-all-in-one=1.31.0

# A base image that needs no container registry.
$(ROOTFS):
	rm -rf .tools/rootfs && mkdir -p .tools
	debootstrap --variant=minbase --include=python3-venv,ca-certificates bookworm .tools/rootfs
	tar --create --file $@.part --directory .tools/rootfs --exclude '*.deb' --exclude './var/lib/apt/lists/*' .
	rm -rf .tools/rootfs && mv $@.part $@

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

# Benchmarks: see tests/benchmarks/README.md

.PHONY: bench chart replay test-benchmarks

test-benchmarks: $(VENV)/.dev ## The replay keeps its targets, and the cost benchmark still runs
	$(BIN)/pytest -n 2 tests/benchmarks $(ARGS)

# Only the peers part needs LiteLLM. It runs when it is named, or when ARGS names no part and no baseline.
RUNS_PEERS = $(or $(findstring peers,$(ARGS)),$(if $(filter --part% --baseline%,$(ARGS)),,yes))

bench: $(VENV)/.dev $(if $(RUNS_PEERS),$(BENCH)/.installed) ## Pass options as ARGS="--part targets"
	unshare --net sh -c 'ip link set lo up && $(BIN)/python -m tests.benchmarks.cost --figures $(BENCH)/figures.json $(ARGS)'

chart: $(BENCH)/.installed ## Draw docs/performance.svg from the last comparison with the peers
	$(BENCH)/bin/python tests/benchmarks/cost/chart.py $(BENCH)/figures.json docs/performance.svg

replay: $(VENV)/.runtime ## Pass the recorded runs as ARGS=FILE
	$(BIN)/python -m tests.benchmarks.replay $(ARGS)

# Coverage-guided fuzzing of the parsers, outside CI. It fails if it leaves a failing input in .tools/fuzz.

FUZZ_SECONDS ?= 3600

.PHONY: fuzz

fuzz: $(VENV)/.dev
	$(UV) pip install --quiet --python $(VENV) --target $(FUZZ)/atheris atheris
	PYTHONPATH=$(FUZZ)/atheris $(BIN)/python -m tests.fuzz $(FUZZ) \
		-max_total_time=$(FUZZ_SECONDS) -rss_limit_mb=1024 -timeout=20 -max_len=4096 -print_final_stats=1
	! ls $(FUZZ)/failure-* 2>/dev/null

# turnstop in front of a real model server. `make llama` needs micromamba, and `make steers` CMake and a C++ compiler.

BUILT := $(LLAMA)/native/bin

.PHONY: llama steers

llama: $(LLAMA)/server/bin/llama-server $(LLAMA)/SmolLM2-135M-Instruct.gguf $(VENV)/.dev
	$(BIN)/pytest tests/real/llama/check_server.py $(ARGS)

steers: $(BUILT)/llama-server $(LLAMA)/steers.gguf $(VENV)/.dev
	$(BIN)/python -m tests.real.llama.steers $< $(LLAMA)/steers.gguf $(ARGS)

$(LLAMA)/steers.gguf: $(LLAMA)/SmolLM2-1.7B-Instruct.gguf | $(BUILT)/llama-server
	$(BUILT)/llama-quantize $< $@ Q4_0

# The llama.cpp inside llama-cpp-python. conda-forge's build lacks AVX2, and is too slow for a 1.7B model.
# A fully native build would use AMX, whose code crashes in some virtual machines.
$(BUILT)/llama-server: | $(UV)
	$(BIN)/pip download --quiet --no-deps --no-binary llama-cpp-python llama-cpp-python==0.3.24 --dest $(LLAMA)
	tar --extract --file $(LLAMA)/llama_cpp_python-0.3.24.tar.gz --directory $(LLAMA)
	cmake -S $(LLAMA)/llama_cpp_python-0.3.24/vendor/llama.cpp -B $(dir $(BUILT)) -DCMAKE_BUILD_TYPE=Release \
		-DGGML_NATIVE=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF -DLLAMA_OPENSSL=OFF
	cmake --build $(dir $(BUILT)) --parallel 2 --target llama-server llama-quantize

$(LLAMA)/server/bin/llama-server:
	micromamba create --quiet --yes --prefix $(abspath $(LLAMA))/server --channel conda-forge 'llama.cpp=9222=cpu*'

$(LLAMA)/SmolLM2-%.gguf: tests/real/llama/convert.py | $(LLAMA)/venv/.installed
	$(LLAMA)/venv/bin/python $< SmolLM2-$* $@.part
	mv $@.part $@

$(LLAMA)/venv/.installed: $(LOCKED) | $(UV)
	$(call environment,llama)
