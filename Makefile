PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-deployment test-slow lint docs

demo: .venv/installed
	$(BIN)/fedgeom demo

test: .venv/installed-dev
	$(BIN)/pytest -n auto

test-deployment: .venv/installed-dev
	$(BIN)/pytest tests/deployment -m "slow or not slow"

test-slow: .venv/installed-dev
	$(BIN)/pytest -m slow

docs: .venv/installed-dev
	$(BIN)/mkdocs build

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -e '.[dev]'
	touch $@ .venv/installed
