# The agent programs and frameworks that tests/real/ drives. Needs Node.js 20 and about 1.5 GB.
AGENTS := .tools/agents

.PHONY: agents lock-agents
agents: $(AGENTS)/.npm $(AGENTS)/.python

# Claude Code and opencode put their binary in place with an install script; package.json allows those two alone.
$(AGENTS)/.npm: requirements/agents.package.json
	mkdir -p $(AGENTS)
	cp $< $(AGENTS)/package.json
	cd $(AGENTS) && npm install --no-package-lock --no-audit --no-fund
	touch $@

$(AGENTS)/.python: requirements/agents.txt | $(UV)
	$(UV) venv --quiet --clear --python $(BIN)/python $(AGENTS)/venv
	$(UV) pip install --quiet --python $(AGENTS)/venv --compile-bytecode -r $<
	touch $@

lock: lock-agents
lock-agents: | $(UV)
	$(COMPILE) requirements/agents.in -o requirements/agents.txt
