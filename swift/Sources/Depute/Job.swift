import Foundation

/// One piece of work for a module's queue, which any thread may cancel.
///
/// `depute_cancel` stops whichever run the module has in progress, which may be another job's. So a
/// job calls it only while that job itself is running.
final class Job: @unchecked Sendable {
  private let lock = NSLock()
  private var cancelled = false
  private var running: Module?

  var isCancelled: Bool { lock.withLock { cancelled } }

  func cancel() {
    lock.withLock {
      cancelled = true
      if let running { depute_cancel(running.handle) }
    }
    // A run that has not quite started misses `depute_cancel`, so repeat it until the job ends.
    if lock.withLock({ running != nil }) {
      DispatchQueue.global().asyncAfter(deadline: .now() + .milliseconds(10)) { self.cancel() }
    }
  }

  /// Call this on the module's queue.
  func perform<Result>(on module: Module, _ body: () throws -> Result) throws -> Result {
    try lock.withLock {
      if cancelled { throw CancellationError() }
      running = module
    }
    defer { lock.withLock { running = nil } }
    return try body()
  }
}

extension DispatchQueue {
  /// Runs blocking work on this queue, so that it does not hold up a thread of Swift's own pool.
  func result<Value: Sendable>(
    of body: @escaping @Sendable () throws -> Value
  ) async throws -> Value {
    try await withCheckedThrowingContinuation { continuation in
      self.async { continuation.resume(with: Result(catching: body)) }
    }
  }
}
