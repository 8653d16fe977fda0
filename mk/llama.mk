# turnstop in front of a real model server. Needs micromamba, and downloads the server and a 270 MB model.
LLAMA := .tools/llama

.PHONY: llama lock-llama
llama: $(LLAMA)/server/bin/llama-server $(LLAMA)/model.gguf $(VENV)/.dev
	$(BIN)/pytest tests/real/llama/check_server.py $(ARGS)

$(LLAMA)/server/bin/llama-server:
	micromamba create --quiet --yes --prefix $(abspath $(LLAMA))/server --channel conda-forge 'llama.cpp=9222=cpu*'

$(LLAMA)/model.gguf: tests/real/llama/convert.py requirements/llama.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(LLAMA)/venv
	$(UV) pip install --quiet --python $(LLAMA)/venv -r requirements/llama.txt
	$(LLAMA)/venv/bin/python $< $@.part
	mv $@.part $@

lock: lock-llama
lock-llama: | $(UV)
	$(COMPILE) requirements/llama.in -o requirements/llama.txt
