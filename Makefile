PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-unit lint reference dashboards

demo: .venv/.runtime
	$(BIN)/fedray run quickstart

test: .venv/.dev
	$(PYTEST)

test-unit: .venv/.dev
	$(PYTEST) tests/unit

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/.runtime
	$(BIN)/python -m fedray.config.reference > docs/reference.md

dashboards: .venv/.dev
	$(BIN)/python deploy/grafana/build.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	touch $@ .venv/.runtime
