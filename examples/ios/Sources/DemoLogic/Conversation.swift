import Depute
import Foundation
import Observation

/// The state of the chat screen.
@MainActor @Observable
public final class Conversation {
  /// While a reply is being written, it is the last of these.
  public private(set) var messages: [Chat.Message] = []
  public private(set) var problem: String?
  public var isReplying: Bool { reply != nil }

  private let chat: Chat
  private let options: GenerationOptions
  private var reply: Task<Void, Never>?

  public init(_ model: Pipeline, options: GenerationOptions = .init(temperature: 0.7)) throws {
    chat = try Chat(model)
    self.options = options
  }

  /// Returns when the reply has ended. It does nothing during another reply.
  public func send(_ text: String) async {
    guard !isReplying else { return }
    problem = nil
    messages += [Chat.Message(.user, text), Chat.Message(.assistant, "")]
    reply = Task {
      do {
        for try await fragment in chat.reply(to: text, options: options) {
          messages[messages.count - 1].content += fragment
        }
      } catch {
        problem = error.localizedDescription
      }
    }
    await reply?.value
    messages = await chat.messages
    reply = nil
  }

  public func stop() { reply?.cancel() }
}
