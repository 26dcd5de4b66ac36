# Each target sets up what it needs in $(VENV). PYTHON is 3.11 or newer.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
# uv takes seconds where pip takes minutes, but does not know a mirror that only pip is set up for.
INSTALL_WITH_UV := $(PIP) uv && $(BIN)/uv pip install --quiet --python $(BIN)/python --editable

.PHONY: demo test lint docs benchmarks ratios clean

demo: $(VENV)/.has-plot
	$(BIN)/leafcube demo

test: $(VENV)/.has-test
	$(BIN)/pytest -n auto --maxprocesses 4 $(TESTS)

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/lint-imports

docs: $(VENV)/.has-dev
	$(BIN)/mkdocs build --strict

# Times this checkout, files the results under its commit, and builds the dashboard.
benchmarks: $(VENV)/.has-dev
	$(BIN)/asv machine --yes
	$(BIN)/asv run --python=same --show-stderr --set-commit-hash $$(git rev-parse HEAD) $(ASV)
	$(BIN)/asv publish
	@echo "To see the dashboard, run: $(BIN)/asv preview"

ratios: $(VENV)/.has-test
	$(BIN)/python -m benchmarks.ratios $(ONLY)

clean:
	rm -rf $(VENV) .asv/html .benchmark-data demo-output dist site

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.has-plot: EXTRAS = plot
$(VENV)/.has-test: EXTRAS = test,peers
$(VENV)/.has-dev: EXTRAS = test,peers,dev
$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(INSTALL_WITH_UV) ".[$(EXTRAS)]" || $(PIP) --editable ".[$(EXTRAS)]"
	touch $@
