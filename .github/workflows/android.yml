# Builds the AAR with the NDK and the example with Gradle, and runs the example on an emulator.
name: Android

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: android-${{ github.ref }}
  cancel-in-progress: true

# The runner's image has the SDK and the NDK, at ANDROID_HOME and ANDROID_NDK_HOME.
jobs:
  aar:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
      - run: sh tools/system_packages.sh backends/vulkan/system.txt
      - run: make aar WITH="xnnpack vulkan qualcomm mediatek" ARGS=-DDEPUTE_WERROR=ON
      - uses: actions/upload-artifact@v4
        with:
          name: maven
          path: dist/maven

  emulator:
    runs-on: ubuntu-24.04
    timeout-minutes: 150
    steps:
      - uses: actions/checkout@v5
      - uses: gradle/actions/setup-gradle@v4
        with:
          gradle-version: 8.14.3
      - name: Make room for PyTorch and the system image
        run: sudo rm -rf /usr/share/dotnet /usr/local/.ghcup /opt/hostedtoolcache/CodeQL
      - name: Let the emulator use KVM
        run: sudo chmod a+rw /dev/kvm
      - uses: reactivecircus/android-emulator-runner@v2
        env:
          ANDROID_SERIAL: emulator-5554
        with:
          api-level: 35
          # This image has 16 KB pages.
          target: google_apis_ps16k
          arch: x86_64
          ram-size: 4096M
          disk-size: 6G
          script: make test-android ARGS="-k device"
