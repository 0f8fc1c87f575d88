#!/bin/sh
# `make ios-example`: exports the app's models, unless they are there, and writes its Xcode project.
set -eu
cd "$(dirname "$0")/../.."
out=build/ios-example
mkdir -p $out/models

export_model() {
  file=$out/models/$1
  shift
  [ -e "$file" ] || depute export "$@" -o "$file"
}
export_model photo.pte hf:microsoft/resnet-50 -p coreml \
  --option coreml.minimum_deployment_target=iOS17
export_model photo_cpu.pte hf:microsoft/resnet-50 -p xnnpack
export_model chat.pte hf:HuggingFaceTB/SmolLM2-135M-Instruct --quantize 8da4w -p xnnpack

xcodegen generate --spec examples/ios/project.yml --project $out
echo "Open $out/DeputeDemo.xcodeproj in Xcode."
