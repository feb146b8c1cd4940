# make        set up .venv and run the pipeline
# make test   lint, check types and test
# make quick  the tests that are not marked slow
# make long   the few end-to-end tests that take too long for `make test`
# make ui     show the runs in MLflow
# make bench  time steadfit beside its peers
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
BIN := .venv/bin

.PHONY: all test quick long ui bench
all: .venv/installed .git
	@$(BIN)/steadfit check
	@$(BIN)/dvc repro --keep-going; status=$$?; $(BIN)/steadfit scores && exit $$status

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not long"

quick: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile -m "not slow"

long: .venv/installed
	$(BIN)/pytest -n 2 --dist loadfile -m long

ui: .venv/installed
	@$(BIN)/steadfit ui

bench: .venv/installed .venv-keras/installed
	$(BIN)/python benchmarks/speed.py $(ARGS)

.venv-keras/installed: benchmarks/peers/requirements.txt
	$(PYTHON) -m venv .venv-keras
	.venv-keras/bin/pip install -r $<
	@touch $@

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/check_platform.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install -c constraints.txt -e ".[all]"
	@touch $@

# DVC needs a git repository, and an unpacked archive has none.
.git:
	git init -q
