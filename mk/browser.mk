# The page in a real browser: the system's Chromium, driven by Playwright, which lives apart from the other packages.
BROWSER_TOOLS := .tools/browser

.PHONY: test-browser lock-browser
test-browser: $(VENV)/.dev $(BROWSER_TOOLS)/.installed ## Needs chromium, Linux and root
	PYTHONPATH=$(BROWSER_TOOLS) $(BIN)/pytest $(wildcard tests/browser/check_*.py) $(ARGS)

$(BROWSER_TOOLS)/.installed: requirements/browser.txt | $(UV)
	$(UV) pip sync --quiet --python $(VENV) --target $(@D) $<
	touch $@

lock: lock-browser
lock-browser: | $(UV)
	$(COMPILE) requirements/browser.in -c requirements/dev.txt -o requirements/browser.txt
