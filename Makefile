PYTHON ?= python$(shell cat .python-version)
PYTEST := pytest --numprocesses auto --maxprocesses 4 --dist worksteal
BIN := .venv/bin

.PHONY: demo test test-oldest lint

demo: .venv/installed
	$(BIN)/arfnet-zoo demo

test: .venv/installed
	$(BIN)/$(PYTEST)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

# The same tests, with every dependency at the lowest version that pyproject.toml admits.
test-oldest:
	$(PYTHON) -m venv .venv-oldest
	sed -nE 's/^ +"([a-z0-9_-]+)(\[.*\])?>=([0-9.]+)",$$/\1==\3/p' pyproject.toml > .venv-oldest/pins
	.venv-oldest/bin/pip install --constraint .venv-oldest/pins --editable ".[dev]"
	.venv-oldest/bin/$(PYTEST)
