PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo quick test

demo: $(VENV)/installed
	$(BIN)/mixsift select example:contraception "use ~ age*urban + I(age^2) + livch + (1 + urban | district)"

quick: $(VENV)/installed-test
	$(BIN)/pytest -n auto --dist loadfile -m "not slow"

test: $(VENV)/installed-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n auto --dist loadfile

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-test: $(VENV)/installed
	$(BIN)/pip install --quiet --editable ".[all,test]"
	touch $@
