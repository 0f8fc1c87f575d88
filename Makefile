PYTHON ?= python3
VENV := .venv
PIP := $(VENV)/bin/python -m pip
export PATH := $(abspath $(VENV))/bin:$(PATH)

# Rebuilds the core's C++ after a change. The lock lets several shells share one build folder.
build:
	@mkdir -p build
	@flock build/lock $(PIP) install -q --no-deps --no-build-isolation \
		-Ccmake.define.DEPUTE_WERROR=ON -e .

.PHONY: build
