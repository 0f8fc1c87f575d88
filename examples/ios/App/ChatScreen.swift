import DemoLogic
import Depute
import SwiftUI

@MainActor
struct ChatScreen: View {
  @State private var conversation: Conversation?
  @State private var problem: String?
  @State private var draft = ""

  var body: some View {
    VStack {
      List(Array((conversation?.messages ?? []).enumerated()), id: \.offset) { turn in
        Text(turn.element.content).bold(turn.element.role == .user)
      }
      if let text = problem ?? conversation?.problem { Text(text).foregroundStyle(.red) }
      HStack {
        TextField("Message", text: $draft).textFieldStyle(.roundedBorder)
        if conversation?.isReplying == true {
          Button("Stop") { conversation?.stop() }
        } else {
          Button("Send") { send() }.disabled(conversation == nil || draft.isEmpty)
        }
      }
      .padding()
    }
    .task { await load() }
  }

  private func load() async {
    guard conversation == nil else { return }
    do {
      conversation = try await Conversation(Pipeline.load(named: "chat"))
    } catch {
      problem = error.localizedDescription
    }
  }

  private func send() {
    let text = draft
    draft = ""
    Task { await conversation?.send(text) }
  }
}
