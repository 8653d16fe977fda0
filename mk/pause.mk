# Holds four real agent programs for 20 minutes, side by side. Needs what `make test-real` needs.
.PHONY: long-pause
long-pause: $(VENV)/.dev agents
	$(BIN)/pytest -n 4 tests/real/check_long_pause.py $(ARGS)
