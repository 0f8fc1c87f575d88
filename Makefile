PYTHON ?= python3
VENV := $(CURDIR)/.venv
BIN := .venv/bin
PIP := $(BIN)/python -m pip
BACKENDS := $(patsubst backends/%/pyproject.toml,%,$(wildcard backends/*/pyproject.toml))
WERROR := ON
EDITABLE = $(PIP) install -q --no-deps --no-build-isolation -Ccmake.define.DEPUTE_WERROR=$(WERROR) -e
NATIVE_SOURCES = $(shell git ls-files -co --exclude-standard '*.c' '*.h' '*.cpp' '*.hpp' ':!plugins/scaffold')
# Test processes share the cores, so each keeps PyTorch to one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile
# Where the build has locks, several shells can share one checkout.
lock = $(if $(shell command -v flock),mkdir -p build && flock build/$(1).lock)
export PATH := $(VENV)/bin:$(PATH)
ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER ?= ccache
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
endif

.PHONY: demo test test-all test-parts test-slow fuzz bench bench-arm lint setup build dist docs sdk jar xcframework clean
.NOTPARALLEL:

# A newer compiler's warning must not stop someone who is only trying depute.
demo: WERROR := OFF
demo: build backend-xnnpack
	$(BIN)/python examples/classify/export_model.py build/demo
	$(BIN)/python examples/classify/classify.py build/demo

test: .venv/dev.stamp setup
	sh tools/system_packages.sh requirements/java.txt
	sh tools/system_packages.sh requirements/test.txt
	sh tools/system_packages.sh requirements/sanitizers.txt
	$(PYTEST) $(ARGS)

# Runs every part in turn, or those that PART names. tests/parts.py defines the parts.
test-all:
	@$(PYTHON) -m tests.parts $(PART)

test-parts:
	@$(PYTHON) -m tests.parts --list

# The slow tests of one part. tests/parts.py sets the PART_ variables.
test-slow: .venv/dev.stamp build $(addprefix backend-,$(PART_BACKENDS))
	for list in $(PART_PACKAGES); do sh tools/system_packages.sh requirements/$$list.txt || exit; done
	$(PYTEST) -m slow $(PART_PATHS) $(ARGS)

# FUZZ_SECONDS is for all the core's fuzz targets together.
FUZZ_SECONDS ?= 1800
fuzz: .venv/dev.stamp setup
	sh tools/system_packages.sh requirements/sanitizers.txt
	sh tests/fuzz/run.sh $(FUZZ_SECONDS)
	$(BIN)/python -m tests.fuzz.backends $(FUZZ_BACKENDS)

bench: .venv/dev.stamp .venv/bench.stamp build backend-xnnpack backend-openvino
	sh tools/system_packages.sh requirements/text.txt
	$(BIN)/python -m benchmarks.run $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.language)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.generation)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.tasks)

bench-arm: .venv/dev.stamp build backend-xnnpack
	sh tools/system_packages.sh requirements/cross.txt
	sh tools/system_packages.sh requirements/arm-bench.txt
	$(BIN)/python -m benchmarks.arm $(ARGS)

lint: .venv/dev.stamp setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/check_python_imports.py
	$(BIN)/python tools/check_backend_includes.py
	$(BIN)/python tools/check_backend_python.py
	@$(BIN)/clang-format --dry-run -Werror $(NATIVE_SOURCES)

# Installs the core and every backend in place. After a change, only that is compiled again.
setup: build $(addprefix backend-,$(BACKENDS))

build: .venv/base.stamp
	@echo "Building the core"
	@$(call lock,core) $(EDITABLE) .

backend-%: .venv/needs-%.stamp
	@echo "Building $*"
	@$(call lock,$*) $(EDITABLE) backends/$*

# Each wheel is built from its sdist, unpacked in a temporary folder, which proves the sdist whole.
DIST ?= dist
dist: .venv/release.stamp $(BACKENDS:%=.venv/needs-%.stamp)
	for package in . $(addprefix backends/,$(BACKENDS)); do \
		CCACHE_BASEDIR="$${TMPDIR:-/tmp}" $(BIN)/python -m build --no-isolation \
			-Ccmake.define.DEPUTE_WERROR=ON -o "$(DIST)" $$package || exit; \
	done

docs: .venv/release.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# PRESET is one of CMakePresets.json. WITH names the backends to link in. With MODELS, only the
# kernels that those files need are kept.
PRESET ?= host
WITH ?= xnnpack
sdk:
	PYTHON=$(PYTHON) sh tools/system_packages.sh requirements/system.txt
	$(if $(filter linux-aarch64,$(PRESET)),sh tools/system_packages.sh requirements/cross.txt)
	$(call lock,$(PRESET)) sh -c 'cmake --preset $(PRESET) -B "$$0" "$$@" && cmake --build "$$0" -t package' \
		build/$(PRESET)$(if $(MODELS),-selective) -DDEPUTE_BACKENDS="$(WITH)" \
		-DDEPUTE_SELECT_MODELS="$(subst $() ,;,$(strip $(MODELS)))" -DDEPUTE_DIST="$(CURDIR)/dist" $(ARGS)

jar:
	sh tools/system_packages.sh requirements/java.txt
	sh tools/maven.sh -q -DskipTests package
	mkdir -p dist && cp build/java/depute-*.jar dist

xcframework:
	$(MAKE) sdk PRESET=ios-arm64
	$(MAKE) sdk PRESET=ios-simulator-arm64
	rm -rf dist/Depute && mkdir dist/Depute && cp sdk/Package.swift dist/Depute
	for p in ios-arm64 ios-simulator-arm64; do tar -xf dist/depute-sdk-$$p.tar.gz -C build; done
	xcodebuild -create-xcframework -output dist/Depute/Depute.xcframework \
		$(foreach p,ios-arm64 ios-simulator-arm64,\
			-library build/depute-sdk-$(p)/lib/libdepute.a -headers build/depute-sdk-$(p)/include)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and \
		"depute needs Python 3.10 or later. Name one, as in: make PYTHON=python3.12")'
	@echo "Making .venv. The first installation and build take five to ten minutes on two cores."
	PYTHON=$(PYTHON) sh tools/system_packages.sh requirements/system.txt
	$(PYTHON) -m venv .venv
	$(PIP) install -q 'pip>=23.1'

.venv/%.stamp: requirements/%.txt requirements/base.txt requirements/constraints.txt | $(BIN)/python
	$(call lock,install) $(PIP) install -q -r $<
	touch $@

# What building and testing a backend takes is in its requirements.txt and system.txt, if it has them.
.SECONDEXPANSION:
.PRECIOUS: .venv/needs-%.stamp
.venv/needs-%.stamp: $$(wildcard backends/$$*/requirements.txt backends/$$*/system.txt) .venv/base.stamp
	$(foreach list,$(filter %/system.txt,$^),$(call lock,install) sh tools/system_packages.sh $(list))
	$(foreach list,$(filter %/requirements.txt,$^),\
		$(call lock,install) $(PIP) install -q -c requirements/constraints.txt -r $(list))
	touch $@

clean:
	rm -rf .venv build dist backends/*/build
