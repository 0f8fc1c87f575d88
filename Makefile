PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := .venv/bin
PIP := $(BIN)/python -m pip
BACKENDS := $(patsubst %/pyproject.toml,%,$(wildcard backends/*/pyproject.toml))
EDITABLE := $(PIP) install -q --no-deps --no-build-isolation -Ccmake.define.DEPUTE_WERROR=ON -e
NATIVE_SOURCES = $(shell git ls-files -co --exclude-standard '*.c' '*.h' '*.cpp' '*.hpp' ':!plugins/scaffold')
# Test processes share the cores, so each keeps PyTorch to one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile
# Where the build has a lock, several shells can share one checkout.
LOCK := $(if $(shell command -v flock),flock build/lock)
export PATH := $(VENV)/bin:$(PATH)

.PHONY: demo test test-all bench lint setup build wheels clean
.NOTPARALLEL:

demo: setup
	$(BIN)/python examples/classify/export_model.py build/demo
	$(BIN)/python examples/classify/classify.py build/demo

test: .venv/dev.stamp setup
	$(PYTEST) $(ARGS)

test-all: .venv/dev.stamp setup
	$(PYTEST) -m "" $(ARGS)

bench: .venv/dev.stamp setup
	$(BIN)/python -m benchmarks.run $(ARGS)

lint: .venv/dev.stamp setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	@$(BIN)/clang-format --dry-run -Werror $(NATIVE_SOURCES)

# Installs the core and every backend in place. After a change, only that is compiled again.
setup: .venv/base.stamp build
	@set -e; for backend in $(BACKENDS); do \
		echo "Building $$backend"; $(LOCK) $(EDITABLE) $$backend; done

build:
	@mkdir -p build
	@echo "Building the core"
	@$(LOCK) $(EDITABLE) .

wheels: setup
	$(PIP) wheel -q --no-deps --no-build-isolation -w dist . $(addprefix ./,$(BACKENDS))

$(BIN)/python:
	sh tools/system_packages.sh $(PYTHON)
	$(PYTHON) -m venv .venv
	$(PIP) install -q 'pip>=23.1'

.venv/%.stamp: requirements/%.txt requirements/base.txt requirements/constraints.txt | $(BIN)/python
	$(PIP) install -q -r $<
	touch $@

clean:
	rm -rf .venv build dist backends/*/build
