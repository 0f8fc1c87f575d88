import Depute
import XCTest

final class GenerationTests: XCTestCase {
  func testSmolLMStreamsRepliesAndRemembersTheConversation() async throws {
    let chat = try await Chat(Pipeline.load(file("chat.pte")))
    let options = GenerationOptions(maxTokens: 24)
    let first = try await fragments(
      of: chat.reply(to: "What is the capital of France?", options: options))
    print("SmolLM2 replies:", first)
    XCTAssert(first.count > 3 && first.joined().contains("Paris"), "\(first)")
    let second = try await fragments(of: chat.reply(to: "And of Italy?", options: options))
    XCTAssert(second.joined().contains("Rome"), "\(second)")
    let messages = await chat.messages
    XCTAssertEqual(messages.map(\.role), [.user, .assistant, .user, .assistant])
    XCTAssertEqual(messages[1].content, first.joined())
  }

  func testLeavingTheLoopStopsTheModel() async throws {
    let model = try await Pipeline.load(file("chat.pte"))
    let (chat, question) = (try Chat(model), "Tell me a long story.")
    var options = GenerationOptions(maxTokens: 1000)
    options.ignoresStopTokens = true
    var seen = [String]()
    for try await fragment in chat.reply(to: question, options: options) {
      seen.append(fragment)
      if seen.count == 8 { break }
    }
    let kept = await chat.messages[1].content
    XCTAssert(kept.hasPrefix(seen.joined()) && kept.count < 1000, kept)
    // The stop has left the cache fit for use.
    let again = try await fragments(
      of: Chat(model).reply(to: question, options: .init(maxTokens: 8)))
    XCTAssertEqual(again, seen)
  }

  func testAStreamHasPythonsText() async throws {
    let (model, expected) = try await (Pipeline.load(file("tiny_chat.pte")), Expected.read())
    let streamed = try await fragments(of: model.stream("Hello", options: .init(maxTokens: 12)))
    XCTAssertEqual(streamed.joined(), expected.continuation)
    XCTAssertGreaterThan(streamed.count, 1)
    let whole = try await model.generate("Hello", options: .init(maxTokens: 12))
    XCTAssert(whole.text == expected.continuation && whole.ending == .maxTokens)

    let cut = try await model.generate("Hello", options: .init(stop: [streamed[1]]))
    XCTAssertEqual(cut.text, expected.continuation.components(separatedBy: streamed[1])[0])
    XCTAssertEqual(cut.ending, .stop)
  }

  func testSamplingFollowsItsSeed() async throws {
    let model = try await Pipeline.load(file("tiny_chat.pte"))
    var texts = [String]()
    for seed: UInt64? in [1, 1, 2, nil, nil] {
      var options = GenerationOptions(maxTokens: 20, temperature: 5, seed: seed)
      options.ignoresStopTokens = true
      texts.append(try await model.generate("Hello", options: options).text)
    }
    XCTAssert(texts[0] == texts[1] && Set(texts).count == 4, "\(texts)")
  }

  func testAFullContextEndsTheTextUnlessThereAreSinks() async throws {
    let model = try await Pipeline.load(file("tiny_chat.pte"))
    var options = GenerationOptions(maxTokens: 3000)
    options.ignoresStopTokens = true
    let full = try await model.generate("Hello", options: options)
    options.sinks = 2
    let endless = try await model.generate("Hello", options: options)
    XCTAssertEqual([full.ending, endless.ending], [.contextFull, .maxTokens])
  }

  func testAnEncoderDecoderGivesOneFragment() async throws {
    let expected = try Expected.read()
    var options = GenerationOptions(maxTokens: 8)
    options.beams = 2
    let rewriter = try await Pipeline.load(file("rewriter.pte"))
    let streamed = try await fragments(of: rewriter.stream(expected.text, options: options))
    XCTAssertEqual(streamed, [expected.rewritten])
  }

  func testAChatAboutAnImageHasPythonsReplies() async throws {
    let model = try await Pipeline.load(file("image_chat.pte"))
    func replies(about image: RGBImage) async throws -> [String] {
      let (chat, options) = (try Chat(model, image: image), GenerationOptions(maxTokens: 8))
      let first = try await fragments(of: chat.reply(to: "What is it?", options: options))
      let second = try await fragments(of: chat.reply(to: "More", options: options))
      return [first.joined(), second.joined()]
    }
    let cat = try await replies(about: photograph())
    XCTAssertEqual(cat, try Expected.read().seen)
    let blue = try await replies(about: RGBImage(width: 1, height: 1, pixels: [0, 0, 255]))
    XCTAssertNotEqual(blue, cat)
  }

  func testAFailedReplyLeavesTheConversationAsItWas() async throws {
    let opening = [Chat.Message(.system, "Be brief")]
    let chat = try await Chat(Pipeline.load(file("tiny_chat.pte")), messages: opening)
    await assertFails(.invalidArgument, "empty") { try await fragments(of: chat.reply(to: "")) }
    await assertFails(.invalidArgument, "NUL") { try await fragments(of: chat.reply(to: "a\0b")) }
    let messages = await chat.messages
    XCTAssertEqual(messages, opening)
  }
}
