import Depute
import Foundation

/// The measurements of one file.
public struct Benchmark: CustomStringConvertible, Sendable {
  public let name: String
  public private(set) var loadSeconds: Double?
  /// The median time of a run. For a language model, it is the time to the first token.
  public private(set) var latencySeconds: Double?
  public private(set) var tokensPerSecond: Double?
  /// How much the process's memory grew between the load and the last run.
  public private(set) var memoryBytes: Int?
  /// Why the file could not be loaded or run.
  public private(set) var problem: String?

  /// The .pte files in a folder, in the order of their names.
  public static func files(in folder: URL) throws -> [URL] {
    try FileManager.default.contentsOfDirectory(at: folder, includingPropertiesForKeys: nil)
      .filter { $0.pathExtension == "pte" }
      .sorted { $0.path < $1.path }
  }

  public init(of file: URL, runs: Int = 10) async {
    name = file.lastPathComponent
    do {
      let (before, start) = (memoryInUse(), ContinuousClock.now)
      let module = try await Module.load(file)
      let pipeline = try? Pipeline(module)
      loadSeconds = seconds(since: start)
      if let pipeline, ["text-generation", "image-text-to-text"].contains(pipeline.task) {
        try await measureGeneration(pipeline)
      } else {
        try await measureRuns(module, count: runs)
      }
      withExtendedLifetime((module, pipeline)) { memoryBytes = max(memoryInUse() - before, 0) }
    } catch {
      problem = error.localizedDescription
    }
  }

  public var description: String {
    let parts = [
      loadSeconds.map { String(format: "load %.0f ms", $0 * 1e3) },
      latencySeconds.map { String(format: "latency %.1f ms", $0 * 1e3) },
      tokensPerSecond.map { String(format: "%.1f tokens/s", $0) },
      memoryBytes.map { "memory \($0 >> 20) MiB" },
      problem.map { "failed: \($0)" },
    ]
    return "\(name): " + parts.compactMap { $0 }.joined(separator: ", ")
  }

  /// Times the model's main method on zeros, with each dynamic size at its upper bound.
  private mutating func measureRuns(_ module: Module, count: Int) async throws {
    let main = module.methods.first { ["forward", "encode"].contains($0.name) }
    guard let method = main ?? module.methods.first else { return }
    let inputs: [Value] = try method.inputs.map {
      switch $0.kind {
      case .tensor(let dtype, let shape, _): .tensor(try Tensor(shape: shape, dtype: dtype))
      case .other(let value): value
      }
    }
    var times = [Double]()
    for _ in 0...count {
      let start = ContinuousClock.now
      _ = try await module.run(inputs, method: method.name)
      times.append(seconds(since: start))
    }
    // The first run warms up.
    latencySeconds = times.dropFirst().sorted()[count / 2]
  }

  private mutating func measureGeneration(_ model: Pipeline) async throws {
    let (prompt, count) = ("Once upon a time", 32)
    var options = GenerationOptions(maxTokens: 1)
    options.ignoresStopTokens = true
    var start = ContinuousClock.now
    _ = try await model.generate(prompt, options: options)
    latencySeconds = seconds(since: start)
    // The prompt is now in the cache, so this call takes one run for each token.
    (options.maxTokens, start) = (count, .now)
    if try await model.generate(prompt, options: options).ending == .maxTokens {
      tokensPerSecond = Double(count) / seconds(since: start)
    }
  }
}

private func seconds(since start: ContinuousClock.Instant) -> Double {
  start.duration(to: .now) / .seconds(1)
}
