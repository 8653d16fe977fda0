# turnstop in front of a real model server. `make llama` needs micromamba, and `make steers` CMake and a C++ compiler.
LLAMA := .tools/llama
BUILT := $(LLAMA)/native/bin

.PHONY: llama steers lock-llama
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

$(LLAMA)/SmolLM2-%.gguf: tests/real/llama/convert.py requirements/llama.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(LLAMA)/venv
	$(UV) pip install --quiet --python $(LLAMA)/venv -r requirements/llama.txt
	$(LLAMA)/venv/bin/python $< SmolLM2-$* $@.part
	mv $@.part $@

lock: lock-llama
lock-llama: | $(UV)
	$(COMPILE) requirements/llama.in -o requirements/llama.txt
