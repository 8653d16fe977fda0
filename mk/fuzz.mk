# Coverage-guided fuzzing of the parsers, outside CI. It fails if it leaves a failing input in .tools/fuzz.
FUZZ := .tools/fuzz
FUZZ_SECONDS ?= 3600

.PHONY: fuzz
fuzz: $(VENV)/.dev
	$(UV) pip install --quiet --python $(VENV) --target $(FUZZ)/atheris atheris
	PYTHONPATH=$(FUZZ)/atheris $(BIN)/python -m tests.fuzz $(FUZZ) \
		-max_total_time=$(FUZZ_SECONDS) -rss_limit_mb=1024 -timeout=20 -max_len=4096 -print_final_stats=1
	! ls $(FUZZ)/failure-* 2>/dev/null
