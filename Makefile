PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-extra lint

demo: .venv/.practice
	$(BIN)/sandbox-kernel demo

test: .venv/.test
	$(BIN)/pytest -q -n 4 --dist worksteal

# What `test` leaves out: a real EVM (needs Node), JupyterLab in Chromium, installs from a wheel and git,
# and the long runs.
test-extra: .venv/.dev tests/system/evm/node_modules
	$(BIN)/pytest -q -n 3 --dist worksteal -m 'chain or browser or packaging or slow'

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@

tests/system/evm/node_modules: tests/system/evm/package.json
	cd tests/system/evm && npm install --ignore-scripts --no-package-lock --no-audit --no-fund
	touch $@
