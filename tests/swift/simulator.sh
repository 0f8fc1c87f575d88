#!/bin/sh
# `make ios-test`: runs the Swift tests on this Mac and on a simulator, and then the example's
# benchmark on that simulator. It needs `make ios-example`.
set -eu
cd "$(dirname "$0")/../.."
out=$PWD/build/ios-example
python -m tests.swift.files "$out/test-files"

export DEPUTE_TEST_FILES="$out/test-files"
swift test --package-path dist/Depute --scratch-path "$out/package"
swift test --package-path examples/ios --scratch-path "$out/logic"

# The last iPhone in the list has the newest system.
device=$(xcrun simctl list devices available | sed -nE 's/.*iPhone.*\(([0-9A-F-]{36})\).*/\1/p' | tail -1)
xcrun simctl bootstatus "$device" -b
on_simulator() {
  xcodebuild "$@" -destination "id=$device" -derivedDataPath "$out/derived" ARCHS=arm64
}
# xcodebuild passes each variable that starts with TEST_RUNNER_ on to the tests, without the prefix.
export TEST_RUNNER_DEPUTE_TEST_FILES="$DEPUTE_TEST_FILES"
(cd dist/Depute && on_simulator test -scheme Depute)

on_simulator build -project "$out/DeputeDemo.xcodeproj" -scheme DeputeDemo -configuration Release
xcrun simctl install "$device" "$out/derived/Build/Products/Release-iphonesimulator/DeputeDemo.app"
xcrun simctl launch --console-pty "$device" org.example.DeputeDemo --benchmark | tee "$out/benchmark.txt"
for model in "$out"/models/*.pte; do
  grep -q "^$(basename "$model"): load .* latency " "$out/benchmark.txt"
done
