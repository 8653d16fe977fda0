# The agent programs and frameworks that `make test-real` drives. Needs Node.js 20 and about 3 GB.
AGENTS := .tools/agents
# One Python environment for each requirements/NAME.in.
AGENT_ENVIRONMENTS := agents agents.openai2

.PHONY: agents lock-agents test-real
agents: $(AGENTS)/.npm $(AGENT_ENVIRONMENTS:%=$(AGENTS)/python/%/.installed)

test-real: $(VENV)/.dev agents ## Run the real SDKs, frameworks and agent programs; needs Linux and root
	$(BIN)/pytest -n 2 $(AGENT_TESTS) $(ARGS)

# Claude Code and opencode put their binary in place with an install script; package.json allows those two alone.
$(AGENTS)/.npm: requirements/agents.package.json
	mkdir -p $(AGENTS)
	cp $< $(AGENTS)/package.json
	cd $(AGENTS) && npm install --no-package-lock --no-audit --no-fund
	touch $@

$(AGENTS)/python/%/.installed: requirements/%.txt | $(UV)
	$(UV) venv --quiet --allow-existing --python $(BIN)/python $(@D)
	$(UV) pip sync --quiet --python $(@D) --compile-bytecode $<
	touch $@

lock: lock-agents
lock-agents: | $(UV)
	for name in $(AGENT_ENVIRONMENTS); do $(COMPILE) requirements/$$name.in -o requirements/$$name.txt || exit; done
