// swift-tools-version:5.5
// `make xcframework` copies this file to dist/Depute, beside the framework that it names.
import PackageDescription

let package = Package(
  name: "Depute",
  platforms: [.iOS(.v15)],
  products: [.library(name: "Depute", targets: ["Depute"])],
  targets: [.binaryTarget(name: "Depute", path: "Depute.xcframework")]
)
