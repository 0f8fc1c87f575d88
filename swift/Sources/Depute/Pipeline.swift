import Foundation

/// Runs a model with its pre- and post-processing, like transformers' pipeline.
///
/// `depute export hf:NAME` writes the model files. Calls run in the background, one at a time, and
/// cancelling the Swift task stops the call. A method that does not suit the model's `task` throws.
public final class Pipeline: @unchecked Sendable {
  /// The task's name, such as "image-classification".
  public let task: String
  /// Whether the file has a chat template.
  public let canChat: Bool
  /// A language model's pipeline owns the KV cache, so run nothing else on its module.
  public let module: Module

  private let handle: OpaquePointer

  public init(_ module: Module) throws {
    var created: OpaquePointer?
    try module.queue.sync { try check(depute_pipeline_create(module.handle, &created)) }
    self.module = module
    handle = created!
    task = String(cString: depute_pipeline_task(created))
    canChat = depute_pipeline_can_chat(created) != 0
  }

  deinit { depute_pipeline_free(handle) }

  /// Loads a file in the background.
  public static func load(_ url: URL, options: LoadOptions = .init()) async throws -> Pipeline {
    try await open(Module.load(url, options: options))
  }

  /// Loads the resource NAME.pte in the background.
  public static func load(
    named name: String, in bundle: Bundle = .main, options: LoadOptions = .init()
  ) async throws -> Pipeline {
    try await open(Module.load(named: name, in: bundle, options: options))
  }

  private static func open(_ module: Module) async throws -> Pipeline {
    try await DispatchQueue.global(qos: .userInitiated).result { try Pipeline(module) }
  }

  /// Call this on the module's queue. The result is valid until the next run.
  func runOnQueue(
    for tasks: [String], _ fill: (inout depute_request, Arena) throws -> Void
  ) throws -> depute_result {
    try require(
      tasks.contains(task), "the file's task is \(task), not \(tasks.joined(separator: " or "))")
    return try Arena.with { arena in
      var request = depute_request()
      request.struct_size = MemoryLayout.size(ofValue: request)
      try fill(&request, arena)
      var result: UnsafePointer<depute_result>?
      try check(depute_pipeline_run(handle, &request, &result))
      return result!.pointee
    }
  }
}

extension depute_request {
  mutating func set(_ image: RGBImage, in arena: Arena) {
    (pixels, width, height) = (arena.copy(image.pixels), image.width, image.height)
  }

  mutating func set(flag: Int, _ isOn: Bool) {
    if isOn { flags |= UInt64(flag) }
  }
}
