import Foundation

/// A conversation with a language model. Earlier turns stay in the KV cache, and are not run again.
public final class Chat: @unchecked Sendable {
  public struct Message: Codable, Hashable, Sendable {
    public enum Role: String, Codable, Sendable {
      case system, user, assistant, tool
    }

    public var role: Role
    public var content: String

    public init(_ role: Role, _ content: String) {
      self.role = role
      self.content = content
    }
  }

  public let pipeline: Pipeline
  private let image: RGBImage?
  // Only the module's queue touches this.
  private var history: [Message]

  /// `messages` may be a system prompt, or a saved conversation. Only a vision-language model takes
  /// an `image`, which the whole conversation is then about.
  public init(_ pipeline: Pipeline, messages: [Message] = [], image: RGBImage? = nil) throws {
    try require(
      pipeline.canChat, "the file has no chat template. Export an instruction-tuned model")
    self.pipeline = pipeline
    self.image = image
    history = messages
  }

  /// The conversation so far. This waits for any reply that is in progress.
  public var messages: [Message] {
    get async {
      await withCheckedContinuation { continuation in
        pipeline.module.queue.async { continuation.resume(returning: self.history) }
      }
    }
  }

  /// Streams the reply, and adds both turns to the conversation. A cancelled reply is added as far
  /// as it was generated. If the reply fails, or is cancelled before any text, nothing is added.
  public func reply(
    to text: String, from role: Message.Role = .user, options: GenerationOptions = .init()
  ) -> TextStream {
    pipeline.makeStream { [self] job, emit in
      let asked = history + [Message(role, text)]
      var answer = ""
      do {
        _ = try pipeline.generateOnQueue(.messages(asked), image, options, job) { fragment in
          answer += fragment
          emit(fragment)
        }
      } catch is CancellationError where !answer.isEmpty {
      }
      history = asked + [Message(.assistant, answer)]
    }
  }
}
