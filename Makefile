BIN := .venv/bin
VENV := .venv/python-$(shell cat .python-version)
# dagster-celery, dagster-postgres and dg can require an older Dagster than the latest. They are
# installed in this directory, so that only their own tests run on that version.
EXTRAS := $(CURDIR)/.venv/extras

.PHONY: demo lint test test-programs bench docs

$(VENV):
	sh scripts/create_venv.sh .venv
	touch $@

.venv/installed: pyproject.toml $(VENV)
	$(BIN)/python -m pip install --quiet --upgrade --upgrade-strategy eager -e ".[dev]"
	touch $@

.venv/extras-installed: .venv/installed
	rm -rf "$(EXTRAS)"
	$(BIN)/python -m pip install --quiet --no-warn-conflicts --target "$(EXTRAS)" --group dagster-extras
	touch $@

demo: .venv/installed
	$(BIN)/bookdim demo

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy

# Three workers keep two cores busy, because the daemon tests mostly wait.
test: lint .venv/extras-installed
	DAGSTER_EXTRAS_PATH="$(EXTRAS)" $(BIN)/pytest --numprocesses 3 --dist worksteal

# Requires Debian's firefox-esr and libreoffice-calc.
test-programs: .venv/installed
	$(BIN)/python -m pip install --quiet -e ".[firefox]"
	$(BIN)/pytest bookdim_pipeline_tests/report/external_viewers.py

.venv/peers/installed: benchmarks/peers.txt $(VENV)
	$(BIN)/python -m venv --clear .venv/peers
	.venv/peers/bin/python -m pip install --quiet -r benchmarks/peers.txt
	touch $@

bench: .venv/installed .venv/peers/installed
	$(BIN)/python -m pip install --quiet -e ".[bench]"
	PEER_PYTHON=.venv/peers/bin/python $(BIN)/python -m benchmarks $(DATA) $(NAMES)

docs: .venv/installed
	$(BIN)/python -c "from bookdim_pipeline.schemas import *; print(render_data_dictionary())" > docs/tables.md
