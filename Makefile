# make        set up .venv and train the example. With TORCH=cpu, the set-up leaves out the CUDA libraries.
# make test   lint, check types and test
# make lint   only lint and check types
# make quick  the tests that are not marked slow
# make long   the repeats of slow paths, and then the main paths with the lowest versions that pyproject.toml allows
# make ui     show the runs in MLflow
# make bench  time steadfit beside its peers
# The recipes need a POSIX shell. On Windows, run make from Git Bash.
ifeq ($(OS),Windows_NT)
PYTHON ?= python
SCRIPTS := Scripts
else
PYTHON ?= python3
SCRIPTS := bin
endif
BIN := .venv/$(SCRIPTS)
# The shell sets PATH, because it alone knows how to spell it on Windows.
ACTIVATE := export PATH="$$PWD/$(BIN):$$PATH"
EXTRAS := pretrained,text,export,tune
# uv compiles no module, so Python has to keep those that it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE

# uv is many times faster than pip, but does not read pip's settings, such as a company's own index.
install = $(BIN)/uv pip install -q --python $(1) $(TORCH:%=--torch-backend %) $(2) \
	|| { echo "uv failed, so pip takes over."; \
	$(BIN)/pip --python $(1) install $(TORCH:%=--extra-index-url https://download.pytorch.org/whl/%) $(2); }

# Where Linux gives huge pages only on request, they save a fifth of each process's imports.
pytest quick long lowest: export GLIBC_TUNABLES = glibc.malloc.hugetlb=1

# The pipeline writes files that git keeps, such as dvc.lock, and their hashes differ between machines. So the example
# trains in a project that git ignores. A clone with a dvc.lock or with edited settings trains in place.
DEMO := build/demo
SETTINGS := params.yaml conf networks
EDITS = $(shell git status --porcelain -- $(SETTINGS); git diff --name-only '@{upstream}...' -- $(SETTINGS) 2>/dev/null)
PROJECT = $(if $(wildcard dvc.lock)$(EDITS),.,$(DEMO))

.PHONY: all project test lint pytest quick long lowest ui bench
all: project
	@$(ACTIVATE); cd $(PROJECT) && steadfit check || exit; \
	STEADFIT_NO_TABLE=1 dvc repro --keep-going; status=$$?; steadfit scores && exit $$status
	@test $(PROJECT) = . || echo "The example and its report are in $(DEMO). To go on with it: cd $(DEMO)"

# `upgrade` notes any change to steadfit's source in the example's requirements.txt, and so its stages run again.
project: .venv/installed .git
	@$(ACTIVATE); test $(PROJECT) = . || \
	if test -f $(DEMO)/dvc.yaml; then cd $(DEMO) && steadfit upgrade; else steadfit init $(DEMO); fi >/dev/null

# mypy alone would leave a core idle.
test: .venv/installed-dev
	@$(MAKE) --no-print-directory --jobs 2 lint pytest

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

pytest: .venv/installed-dev
	$(ACTIVATE); pytest -n 2 --dist loadfile --no-loadscope-reorder -m "not long"

quick: .venv/installed-dev
	$(ACTIVATE); pytest -n 2 --dist loadfile -m "not slow"

long: .venv/installed-dev
	$(ACTIVATE); pytest -n 2 --dist loadfile -m "long or hypothesis" --hypothesis-profile thorough
	$(MAKE) lowest

# Between them, these call every library.
WITH_LOWEST := checks released_models table_formats table_guesses text encoder promote serve tune image_input download fit pipeline
lowest: .venv-lowest/installed
	PATH="$$PWD/.venv-lowest/$(SCRIPTS):$$PATH" pytest -n 2 --dist loadfile -m "not long" $(WITH_LOWEST:%=tests/test_%.py)

# Only uv can choose the lowest versions. The test tools come afterwards, and change none of those.
.venv-lowest/installed: pyproject.toml | .venv/installed
	$(BIN)/uv venv -q --clear --python .venv .venv-lowest
	$(BIN)/uv pip install -q --python .venv-lowest $(TORCH:%=--torch-backend %) --resolution lowest-direct -e ".[$(EXTRAS)]"
	$(BIN)/uv pip install -q --python .venv-lowest -e ".[dev]"
	@touch $@

ui: project
	@$(ACTIVATE); cd $(PROJECT) && steadfit ui

bench: .venv/installed .venv-keras/installed .venv-autogluon/installed
	$(ACTIVATE); python benchmarks/speed.py $(ARGS)

# Each peer has a separate environment.
.venv-%/installed: benchmarks/peers/%.txt | .venv/installed
	$(PYTHON) -m venv .venv-$*
	@$(call install,.venv-$*,-r $<)
	@touch $@

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) scripts/check_platform.py
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	-$(BIN)/pip install -q -c constraints.txt uv
	@echo "Installing the packages. On Linux that is several GB, unless TORCH=cpu."
	@$(call install,.venv,-c constraints.txt -e ".[$(EXTRAS)]")
	@touch $@

.venv/installed-dev: .venv/installed
	@$(call install,.venv,-c constraints.txt -e ".[all]")
	@touch $@

# For the test of an export's JavaScript, which skips without it. It needs npm.
.venv/onnxruntime-web: | .venv/installed
	cd .venv && tar -xzf "$$(npm pack --silent onnxruntime-web@1.31.1)" && rm onnxruntime-web-*.tgz && mv package $(@F)

# DVC needs a git repository, and an unpacked archive has none.
.git:
	git init -q
