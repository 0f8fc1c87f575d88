#!/bin/sh
# Usage: xcframework.sh FOLDER [VARIABLE=VALUE...]
# Copies the Swift package to FOLDER/Depute, with the runtime in an XCFramework for iOS, its simulator
# and this Mac. The variables go to `make sdk`.
set -eu
if ! command -v xcodebuild >/dev/null; then
  echo "An XCFramework needs a Mac with Xcode. Elsewhere, the package in swift/ uses \`make sdk\`." >&2
  exit 1
fi
root=$(cd "$(dirname "$0")/.." && pwd)
output=$1
shift
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

for preset in ios-arm64 ios-simulator-arm64 host; do
  settings="-DDEPUTE_DIST=$work/$preset"
  [ $preset != host ] || settings="$settings -DCMAKE_OSX_DEPLOYMENT_TARGET=13.0"
  make -C "$root" sdk PRESET=$preset ARGS="$settings" "$@"
  tar -xf "$work/$preset"/depute-sdk-*.tar.gz -C "$work/$preset" --strip-components 1
  # Xcode puts the headers of all XCFrameworks in one folder, so the module map gets a subfolder.
  rm -f "$work/$preset/include/module.modulemap"
  cp -R "$root/swift/Sources/CDepute" "$work/$preset/include"
done

set --
for preset in ios-arm64 ios-simulator-arm64 host; do
  set -- "$@" -library "$work/$preset/lib/libdepute.a" -headers "$work/$preset/include"
done
package=$work/Depute
mkdir -p "$package/Sources"
xcodebuild -create-xcframework "$@" -output "$package/CDepute.xcframework"
cp -R "$root/swift/Package.swift" "$root/swift/Tests" "$package"
cp -R "$root/swift/Sources/Depute" "$package/Sources"
cp -R "$work/host/share/depute" "$package/Licenses"
mkdir -p "$output"
rm -rf "${output:?}/Depute"
mv "$package" "$output"
