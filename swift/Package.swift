// swift-tools-version:5.9
import Foundation
import PackageDescription

// `make xcframework` copies this package to dist/Depute, and puts the runtime's xcframework in it.
// If there is no xcframework, pkg-config finds the runtime in an SDK built by `make sdk`.
let framework = "CDepute.xcframework"
let runtime: Target =
  FileManager.default.fileExists(atPath: "\(Context.packageDirectory)/\(framework)")
  ? .binaryTarget(name: "CDepute", path: framework)
  : .systemLibrary(name: "CDepute", pkgConfig: "depute")

let package = Package(
  name: "Depute",
  platforms: [.iOS(.v15), .macOS(.v13)],
  products: [.library(name: "Depute", targets: ["Depute"])],
  targets: [
    runtime,
    .target(
      name: "Depute",
      dependencies: ["CDepute"],
      resources: [.copy("PrivacyInfo.xcprivacy")],
      linkerSettings: [.linkedLibrary("c++", .when(platforms: [.iOS, .macOS]))]
    ),
    .testTarget(name: "DeputeTests", dependencies: ["Depute"]),
  ]
)
