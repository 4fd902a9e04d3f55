PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup demo test lint dashboard lock

setup: .venv/ready

demo: .venv/ready
	$(BIN)/python crawler.py --demo

# The first line compiles the hot loops once, not in every test process.
test: .venv/dev-ready
	$(BIN)/python -c "import engine.sim.demo, engine.procs.wing, storage.export, storage.torrents.listing, web.analysis"
	$(BIN)/python -m pytest -n 4 --dist worksteal

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

dashboard: .venv/dev-ready
	$(BIN)/python grafana/build_dashboard.py

# Needs uv.
lock:
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml --extra dev -o requirements-dev.lock
	uv pip compile -q --universal --python-version 3.11 --no-header --no-annotate pyproject.toml -c requirements-dev.lock -o requirements.lock

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/ready: requirements.lock | $(BIN)/pip
	$(BIN)/pip install --quiet -r $<
	touch $@

.venv/dev-ready: requirements-dev.lock | $(BIN)/pip
	$(BIN)/pip install --quiet -r $<
	touch $@
