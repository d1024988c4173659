PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin

.PHONY: demo test benchmark-tools

demo: .venv/installed
	$(BIN)/gpatch train --model vit_tiny_patch16_224 --minutes 0.75 --out runs/demo-$(shell date +%Y%m%d-%H%M%S)

test: .venv/installed
	$(BIN)/pip install --quiet --group test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/pytest

benchmark-tools: .venv/installed
	$(BIN)/pip install --quiet --group benchmark

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable .
	touch $@
