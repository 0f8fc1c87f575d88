PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP := $(BIN)/python -m pip
BACKENDS := $(patsubst backends/%/pyproject.toml,%,$(wildcard backends/*/pyproject.toml))
WERROR := ON
EDITABLE = $(PIP) install -q --no-deps --no-build-isolation -Ccmake.define.DEPUTE_WERROR=$(WERROR) -e
NATIVE_SOURCES = $(shell git ls-files -co --exclude-standard '*.c' '*.h' '*.cpp' '*.hpp' ':!plugins/scaffold')
# Test processes share the cores, so each keeps PyTorch to one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile
# Where the build has locks, several shells can share one checkout.
lock = $(if $(shell command -v flock),mkdir -p build && flock build/$(1).lock)
export PATH := $(CURDIR)/$(BIN):$(PATH)
ifneq ($(shell command -v ccache),)
export CMAKE_C_COMPILER_LAUNCHER ?= ccache
export CMAKE_CXX_COMPILER_LAUNCHER ?= ccache
export CCACHE_BASEDIR ?= $(CURDIR)
endif

.PHONY: demo test test-all test-parts test-slow fuzz bench bench-arm bench-shaders lint setup build dist wheels test-wheels \
	docs sdk jar aar test-android xcframework ios-example ios-test clean
.NOTPARALLEL:

# A newer compiler's warning must not stop someone who is only trying depute.
demo: WERROR := OFF
demo: build backend-xnnpack
	@echo "Exporting ResNet-50, which is a download of 100 MB, and running it. This takes a minute."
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
test-slow: .venv/dev.stamp .venv/dist.stamp build $(addprefix backend-,$(PART_BACKENDS))
	for list in $(PART_PACKAGES); do sh tools/system_packages.sh requirements/$$list.txt || exit; done
	$(PYTEST) -m slow $(PART_PATHS) $(ARGS)

# FUZZ_SECONDS is for all the core's fuzz targets together.
FUZZ_SECONDS ?= 1800
fuzz: .venv/dev.stamp setup
	sh tools/system_packages.sh requirements/sanitizers.txt
	sh tests/fuzz/run.sh $(FUZZ_SECONDS)
	$(BIN)/python -m tests.fuzz.backends $(FUZZ_BACKENDS)

bench: .venv/dev.stamp .venv/bench.stamp build backend-xnnpack backend-openvino backend-vulkan
	sh tools/system_packages.sh requirements/text.txt
	$(BIN)/python -m benchmarks.run $(ARGS)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.language)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.generation)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.tasks)
	$(if $(ARGS),,$(BIN)/python -m benchmarks.gpu)

bench-arm: .venv/dev.stamp build backend-xnnpack
	sh tools/system_packages.sh requirements/cross.txt
	sh tools/system_packages.sh requirements/arm-bench.txt
	$(BIN)/python -m benchmarks.arm $(ARGS)

bench-shaders: .venv/dev.stamp build backend-vulkan
	sh tools/system_packages.sh requirements/cross.txt
	$(BIN)/python -m benchmarks.shaders $(ARGS)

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
	@echo "Building the core. The first time takes about three minutes on two cores."
	@$(call lock,core) $(EDITABLE) .

backend-%: .venv/needs-%.stamp
	@echo "Building $*"
	@$(call lock,$*) $(EDITABLE) backends/$*

# The sdists, and the portable wheels of x86-64 and aarch64. ARGS=--help shows how to choose.
DIST ?= dist
dist: .venv/dist.stamp $(BACKENDS:%=.venv/needs-%.stamp)
	$(BIN)/python -m tools.dist --out "$(DIST)" $(ARGS)

# The wheels of the core and of the backends in WITH, for the platform that this runs on.
wheels: .venv/wheels.stamp
	for package in . $(addprefix backends/,$(WITH)); do \
		$(BIN)/python -m cibuildwheel --config-file tools/cibuildwheel.toml -o "$(DIST)" $$package || exit; \
	done

# Installs those wheels, and runs the tests of export and each backend's conformance on them.
test-wheels: .venv/base.stamp
	$(PIP) install -q --no-index --no-deps -f "$(DIST)" depute $(addprefix depute-,$(WITH))
	$(PIP) install -q hypothesis pytest pytest-xdist $(addprefix depute-,$(WITH))
	$(PYTEST) tests/compiler tests/graph tests/verify -k "not executorch"
	for name in $(WITH); do $(BIN)/depute conformance $$name || exit; done

docs: .venv/release.stamp
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

# PRESET is one of CMakePresets.json. WITH names the backends to link in. With MODELS, only the
# kernels that those files need are kept.
PRESET ?= host
WITH ?= xnnpack
sdk: $(if $(filter windows-% macos-%,$(PRESET)),.venv/zig.stamp)
	PYTHON=$(PYTHON) sh tools/system_packages.sh requirements/system.txt
	$(if $(filter linux-aarch64,$(PRESET)),sh tools/system_packages.sh requirements/cross.txt)
	$(call lock,$(PRESET)) sh -c 'cmake --preset $(PRESET) -B "$$0" "$$@" && cmake --build "$$0" -t package' \
		build/$(PRESET)$(if $(MODELS),-selective) -DDEPUTE_BACKENDS="$(WITH)" \
		-DDEPUTE_SELECT_MODELS="$(subst $() ,;,$(strip $(MODELS)))" -DDEPUTE_DIST="$(CURDIR)/dist" $(ARGS)

jar:
	sh tools/system_packages.sh requirements/java.txt
	sh tools/maven.sh -q -DskipTests package
	mkdir -p dist && cp build/java/depute-*.jar dist

# ABIS defaults to all. Without ANDROID_NDK_HOME, it builds all but the native libraries.
aar:
	sh tools/system_packages.sh requirements/java.txt
	$(PYTHON) tools/aar.py $(WITH) --abis $(ABIS)

# With ANDROID_SERIAL set, it also builds the example with Gradle and runs it on that device.
test-android:
	$(MAKE) test-slow PART_PATHS=tests/sdk/android PART_BACKENDS="xnnpack mediatek"

# The Swift package for Apple's platforms. It takes WITH and MODELS, and links Core ML in by default.
xcframework: WITH = xnnpack coreml
xcframework:
	sh swift/xcframework.sh "$(DIST)" WITH="$(WITH)" MODELS="$(MODELS)"

ios-example: build backend-xnnpack backend-coreml
	test -d dist/Depute || $(MAKE) xcframework
	sh examples/ios/prepare.sh

ios-test: .venv/dev.stamp ios-example
	sh tests/swift/simulator.sh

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

# On Linux, the usual index has only torch's CUDA build, which is several GB.
.venv/base.stamp .venv/dev.stamp: | .venv/torch.stamp
.venv/torch.stamp: | $(BIN)/python
	@echo "Installing PyTorch: its CPU build, if an index offers one."
	@$(BIN)/python tools/install_cpu_torch.py
	@touch $@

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
