import DemoLogic
import Foundation
import SwiftUI

@MainActor
struct BenchmarkScreen: View {
  var isUnattended = false
  @State private var results: [Benchmark] = []
  @State private var isRunning = false

  var body: some View {
    List {
      Button("Benchmark every file") { Task { await run() } }.disabled(isRunning)
      ForEach(results, id: \.name) { Text($0.description) }
    }
    .task {
      guard isUnattended else { return }
      await run()
      for result in results { print(result) }
      exit(0)
    }
  }

  private func run() async {
    isRunning = true
    results = []
    for file in (try? Benchmark.files(in: Bundle.main.bundleURL)) ?? [] {
      let result = await Benchmark(of: file)
      results.append(result)
    }
    isRunning = false
  }
}
