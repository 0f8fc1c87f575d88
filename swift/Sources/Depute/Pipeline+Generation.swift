/// The fragments of a text, as they are generated. Exiting the `for await` loop stops generation.
public typealias TextStream = AsyncThrowingStream<String, Error>

/// Language models and encoder-decoders. Only a vision-language model takes an `image`.
extension Pipeline {
  /// Continues a text, or for an encoder-decoder, rewrites it.
  public func generate(
    _ prompt: String, image: RGBImage? = nil, options: GenerationOptions = .init()
  ) async throws -> Completion {
    try await module.perform {
      try self.generateOnQueue(.text(prompt), image, options, $0) { _ in }
    }
  }

  /// Like `generate`, but gives the text in fragments. An encoder-decoder gives just one.
  public func stream(
    _ prompt: String, image: RGBImage? = nil, options: GenerationOptions = .init()
  ) -> TextStream {
    makeStream { job, emit in
      _ = try self.generateOnQueue(.text(prompt), image, options, job, emit)
    }
  }

  enum Prompt {
    case text(String)
    case messages([Chat.Message])
  }

  /// Queues `body`, which passes each fragment to its second argument.
  func makeStream(
    _ body: @escaping @Sendable (Job, (String) -> Void) throws -> Void
  ) -> TextStream {
    TextStream { continuation in
      let job = Job()
      continuation.onTermination = { _ in job.cancel() }
      module.queue.async {
        do {
          try job.perform(on: self.module) { try body(job) { continuation.yield($0) } }
          continuation.finish()
        } catch {
          continuation.finish(throwing: error)
        }
      }
    }
  }

  func generateOnQueue(
    _ prompt: Prompt, _ image: RGBImage?, _ options: GenerationOptions, _ job: Job,
    _ emit: (String) -> Void
  ) throws -> Completion {
    let tasks = ["text-generation", "image-text-to-text", "text2text-generation"]
    let result = try withListener(job, emit) { listener in
      try runOnQueue(for: tasks) { request, arena in
        try prompt.apply(to: &request, in: arena)
        try options.apply(to: &request, in: arena)
        if let image { request.set(image, in: arena) }
        request.user_data = listener
        request.on_text = { listener, fragment in
          let receive = listener!.assumingMemoryBound(to: Listener.self).pointee
          return receive(String(cString: fragment!)) ? 0 : 1
        }
      }
    }
    let text = String(cString: result.text)
    switch result.ending {
    case DEPUTE_ENDED_BY_STOP: return Completion(text: text, ending: .stop)
    case DEPUTE_ENDED_BY_LENGTH: return Completion(text: text, ending: .maxTokens)
    case DEPUTE_ENDED_BY_CONTEXT: return Completion(text: text, ending: .contextFull)
    case DEPUTE_ENDED_BY_CALLER: throw CancellationError()
    default:
      // An encoder-decoder does not stream, since beam search knows its text only at the end.
      emit(text)
      return Completion(text: text, ending: nil)
    }
  }
}

/// Receives a fragment, and returns whether to go on.
private typealias Listener = (String) -> Bool

/// Gives `body` the address of a Listener, since a C callback cannot capture anything.
private func withListener<Result>(
  _ job: Job, _ emit: (String) -> Void, _ body: (UnsafeMutableRawPointer) throws -> Result
) rethrows -> Result {
  try withoutActuallyEscaping(emit) { emit in
    var listener: Listener = { fragment in
      emit(fragment)
      return !job.isCancelled
    }
    return try withUnsafeMutablePointer(to: &listener) { try body($0) }
  }
}

extension Pipeline.Prompt {
  fileprivate func apply(to request: inout depute_request, in arena: Arena) throws {
    switch self {
    case .text(let text):
      request.text = try arena.string(text)
    case .messages(let messages):
      let native = try messages.map {
        try depute_message(role: arena.string($0.role.rawValue), content: arena.string($0.content))
      }
      (request.messages, request.message_count) = (arena.copy(native), native.count)
    }
  }
}
