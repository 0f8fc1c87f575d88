# Builds the wheels on each platform, and tests them there. docs/platforms.md says what has run.
name: Wheels
on: [push, pull_request, workflow_dispatch]
permissions:
  contents: read
defaults:
  run:
    shell: bash

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: ubuntu-24.04, backends: xnnpack vulkan openvino, tools: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers }
          - { runner: ubuntu-24.04-arm, backends: xnnpack vulkan, tools: sudo apt-get update && sudo apt-get install -y mesa-vulkan-drivers }
          - { runner: macos-15, backends: xnnpack coreml mps, tools: brew install ninja }
          - { runner: windows-2025, backends: xnnpack openvino, tools: choco install make }
    runs-on: ${{ matrix.runner }}
    env:
      PYTHON: python
      WITH: ${{ matrix.backends }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: ${{ matrix.tools }}
      - run: make wheels
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.runner }}
          path: dist/*.whl
      - run: make test-wheels
