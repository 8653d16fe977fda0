# turnstop in front of a real model server. Needs micromamba, and downloads the server and a model.
LLAMA := .tools/llama

.PHONY: llama steers lock-llama
llama: $(LLAMA)/server/bin/llama-server $(LLAMA)/SmolLM2-135M-Instruct.gguf $(VENV)/.dev
	$(BIN)/pytest tests/real/llama/check_server.py $(ARGS)

steers: $(LLAMA)/server/bin/llama-server $(LLAMA)/steers.gguf $(VENV)/.dev
	$(BIN)/python -m tests.real.llama.steers $< $(LLAMA)/steers.gguf $(ARGS)

$(LLAMA)/steers.gguf: $(LLAMA)/SmolLM2-1.7B-Instruct.gguf | $(LLAMA)/server/bin/llama-server
	$(LLAMA)/server/bin/llama-quantize $< $@ Q4_0

$(LLAMA)/server/bin/llama-server:
	micromamba create --quiet --yes --prefix $(abspath $(LLAMA))/server --channel conda-forge 'llama.cpp=9222=cpu*'

$(LLAMA)/SmolLM2-%.gguf: tests/real/llama/convert.py requirements/llama.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(LLAMA)/venv
	$(UV) pip install --quiet --python $(LLAMA)/venv -r requirements/llama.txt
	$(LLAMA)/venv/bin/python $< SmolLM2-$* $@.part
	mv $@.part $@

lock: lock-llama
lock-llama: | $(UV)
	$(COMPILE) requirements/llama.in -o requirements/llama.txt
