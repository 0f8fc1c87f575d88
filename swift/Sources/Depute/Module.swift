import Foundation

/// A loaded .pte file, with the memory and the state of its methods.
///
/// Threads and tasks may share a module. Its calls run one at a time, in order.
public final class Module: @unchecked Sendable {
  public let methods: [Method]
  /// A file may hold the model several times, for different backends. This is the index of the
  /// alternative that was loaded, which is the first that can run on this device.
  public let alternative: Int
  /// Why each earlier alternative cannot run here.
  public let skipped: [String]

  let handle: OpaquePointer
  let queue = DispatchQueue(label: "depute.module", qos: .userInitiated)

  /// Loads a file on the calling thread, which takes seconds if a backend has to compile it.
  public init(contentsOf url: URL, options: LoadOptions = .init()) throws {
    try require(url.isFileURL, "\(url) is not a file. Download it first")
    var loaded: OpaquePointer?
    try Arena.with { arena in
      var native = try options.native(in: arena)
      try check(depute_load(arena.string(url.path), &native, &loaded))
    }
    let module = loaded!
    do {
      methods = try (0..<depute_method_count(module)).map {
        try Method(String(cString: depute_method_name(module, $0)), of: module)
      }
    } catch {
      depute_free(module)
      throw error
    }
    alternative = depute_alternative(module)
    skipped = (0..<alternative).map { String(cString: depute_why_skipped(module, $0)) }
    handle = module
  }

  deinit { depute_free(handle) }

  /// Loads a file in the background.
  public static func load(_ url: URL, options: LoadOptions = .init()) async throws -> Module {
    try await DispatchQueue.global(qos: .userInitiated).result {
      try Module(contentsOf: url, options: options)
    }
  }

  /// Loads the resource NAME.pte in the background.
  public static func load(
    named name: String, in bundle: Bundle = .main, options: LoadOptions = .init()
  ) async throws -> Module {
    let file = name.hasSuffix(".pte") ? name : name + ".pte"
    guard let url = bundle.url(forResource: file, withExtension: nil) else {
      let problem = "\(bundle.bundlePath) has no resource \(file). Add it to the app's target"
      throw DeputeError(code: .ioFailed, message: problem)
    }
    return try await load(url, options: options)
  }

  /// Runs a method, and blocks until it is done. The results are copies, which the caller may keep.
  public func run(_ inputs: [Value], method: String = "forward") throws -> [Value] {
    try queue.sync { try runOnQueue(inputs, method) }
  }

  /// Runs a method in the background. Cancelling the task stops the run.
  public func run(_ inputs: [Value], method: String = "forward") async throws -> [Value] {
    try await perform { _ in try self.runOnQueue(inputs, method) }
  }

  /// Runs `forward`, which must return one tensor: `let logits = try module(image)`.
  public func callAsFunction(_ inputs: Tensor...) throws -> Tensor {
    try onlyTensor(in: run(inputs.map(Value.tensor)))
  }

  public func callAsFunction(_ inputs: Tensor...) async throws -> Tensor {
    try onlyTensor(in: await run(inputs.map(Value.tensor)))
  }

  /// Restores every mutable buffer, such as a KV cache, to its initial value.
  public func reset() throws {
    try queue.sync { try check(depute_reset(handle)) }
  }

  /// Seeds the random number generator, which is otherwise seeded anew at each load.
  public func seed(_ seed: UInt64) {
    queue.sync { depute_seed(handle, seed) }
  }

  /// Runs `body` on the queue, as a job that is cancelled with the current task.
  func perform<Result: Sendable>(
    _ body: @escaping @Sendable (Job) throws -> Result
  ) async throws -> Result {
    let job = Job()
    return try await withTaskCancellationHandler {
      try await queue.result { try job.perform(on: self) { try body(job) } }
    } onCancel: {
      job.cancel()
    }
  }

  private func runOnQueue(_ inputs: [Value], _ method: String) throws -> [Value] {
    defer { withExtendedLifetime(inputs) {} }
    return try Arena.with { arena in
      let name = try arena.string(method)
      var count = 0
      try check(depute_method_arity(handle, name, nil, &count))
      let arguments = try inputs.map { try $0.argument(in: arena) }
      var results = [depute_argument](repeating: .init(), count: count)
      try check(depute_run(handle, name, arguments, arguments.count, &results, count))
      return try results.map(Value.init)
    }
  }

  private func onlyTensor(in results: [Value]) throws -> Tensor {
    if results.count == 1, let tensor = results[0].tensor { return tensor }
    let problem = "forward does not return exactly one tensor. Call run(_:method:) instead"
    throw DeputeError(code: .invalidArgument, message: problem)
  }
}
