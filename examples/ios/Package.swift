// swift-tools-version:5.9
// The app's logic, which has no screens and so builds and is tested on any host.
import PackageDescription

#if os(macOS)
  let depute = "../../dist/Depute"  // from `make xcframework`
#else
  let depute = "../../swift"
#endif

let package = Package(
  name: "DemoLogic",
  platforms: [.iOS(.v17), .macOS(.v14)],
  products: [.library(name: "DemoLogic", targets: ["DemoLogic"])],
  dependencies: [.package(name: "Depute", path: depute)],
  targets: [
    .target(name: "DemoLogic", dependencies: [.product(name: "Depute", package: "Depute")]),
    .testTarget(name: "DemoLogicTests", dependencies: ["DemoLogic"]),
  ]
)
