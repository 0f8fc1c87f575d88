import SwiftUI

@main
struct DemoApp: App {
  var body: some Scene {
    WindowGroup {
      // With this argument, the app prints its benchmark and exits, as a script needs.
      if CommandLine.arguments.contains("--benchmark") {
        BenchmarkScreen(isUnattended: true)
      } else {
        TabView {
          PhotoScreen().tabItem { Label("Photo", systemImage: "photo") }
          ChatScreen().tabItem { Label("Chat", systemImage: "bubble.left") }
          BenchmarkScreen().tabItem { Label("Benchmark", systemImage: "speedometer") }
        }
      }
    }
  }
}
