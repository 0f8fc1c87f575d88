name: iOS

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ios-${{ github.ref }}
  cancel-in-progress: true

jobs:
  simulator:
    name: The package and the example, on a simulator
    runs-on: macos-15
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: brew install ninja xcodegen
      - run: make xcframework
      - run: make ios-example
      - run: make ios-test
      - uses: actions/upload-artifact@v4
        with:
          name: Depute
          path: |
            dist/Depute
            build/ios-example/benchmark.txt

  conformance:
    name: Conformance on the real Core ML
    runs-on: macos-15
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: brew install ninja
      - run: make build backend-xnnpack backend-coreml
      - run: .venv/bin/depute conformance coreml
