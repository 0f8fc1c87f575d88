import DemoLogic
import Depute
import XCTest

/// A file that tests/swift/files.py wrote into the folder that DEPUTE_TEST_FILES names.
private func file(_ name: String) throws -> URL {
  guard let folder = ProcessInfo.processInfo.environment["DEPUTE_TEST_FILES"] else {
    throw XCTSkip("DEPUTE_TEST_FILES is not set. Run `make test-all PART=swift` instead")
  }
  return URL(fileURLWithPath: folder).appendingPathComponent(name)
}

private func photograph() throws -> RGBImage {
  let pixels = try Data(contentsOf: file("cat.ppm")).suffix(451 * 300 * 3)
  return try RGBImage(width: 451, height: 300, pixels: Array(pixels))
}

final class DemoLogicTests: XCTestCase {
  func testAPhotographIsClassified() async throws {
    let analysis = try await PhotoAnalysis(of: photograph(), by: Pipeline.load(file("photo.pte")))
    XCTAssert(analysis.findings[0].label.contains("cat"), "\(analysis.findings)")
    XCTAssertEqual(analysis.picture.pixels, try photograph().pixels)
  }

  func testEachSegmentIsMeasuredAndTinted() async throws {
    let (photo, segmenter) = try await (photograph(), Pipeline.load(file("segmenter.pte")))
    let analysis = try await PhotoAnalysis(of: photo, by: segmenter)
    let shares = analysis.findings.map(\.share)
    XCTAssertEqual(shares.reduce(0, +), 1, accuracy: 1e-9)
    XCTAssert(shares.count > 1 && shares == shares.sorted(by: >))
    let tints = zip(analysis.picture.pixels, photo.pixels).map { $0 - $1 / 2 }
    let colours = Set(stride(from: 0, to: tints.count, by: 3).map { tints[$0..<$0 + 3] })
    XCTAssertEqual(colours.count, shares.count)
  }

  func testAConversationRepliesStopsAndReportsProblems() async throws {
    let model = try await Pipeline.load(file("chat.pte"))
    var options = GenerationOptions(maxTokens: 1000)
    options.ignoresStopTokens = true
    try await Self.converse(with: model, options)
  }

  @MainActor private static func converse(
    with model: Pipeline, _ options: GenerationOptions
  ) async throws {
    let conversation = try Conversation(model, options: options)
    await conversation.send("")
    XCTAssert(conversation.problem?.contains("empty") == true && conversation.messages.isEmpty)

    let sending = Task { await conversation.send("What is the capital of France?") }
    repeat {
      try await Task.sleep(for: .milliseconds(5))
    } while conversation.isReplying && conversation.messages.last?.content.contains("Paris") != true
    XCTAssert(conversation.isReplying, "the reply is shown while it is being written")
    await conversation.send("This comes during a reply, so it is dropped")
    conversation.stop()
    await sending.value
    XCTAssertEqual(conversation.messages.map(\.role), [.user, .assistant])
    XCTAssertLessThan(conversation.messages[1].content.count, 1000)
    XCTAssert(!conversation.isReplying && conversation.problem == nil)
  }

  func testEveryFileIsBenchmarked() async throws {
    var results = [String: Benchmark]()
    for url in try Benchmark.files(in: file("")) {
      let result = await Benchmark(of: url, runs: 3)
      print(result)
      results[result.name] = result
    }
    // This file's weights are in another file, so its load fails.
    XCTAssertNotNil(results.removeValue(forKey: "apart.pte")?.problem)
    #if !canImport(CoreML)
      XCTAssertNotNil(results.removeValue(forKey: "coreml_v1.pte")?.problem)
    #endif
    XCTAssertGreaterThan(results.count, 10)
    for (name, result) in results {
      XCTAssertNil(result.problem, name)
      XCTAssert(result.loadSeconds ?? 0 > 0 && result.latencySeconds ?? 0 > 0, name)
      XCTAssertEqual(result.tokensPerSecond != nil, name.hasSuffix("chat.pte"), name)
    }
    let (large, small) = try (XCTUnwrap(results["photo.pte"]), XCTUnwrap(results["net.pte"]))
    XCTAssertGreaterThan(large.latencySeconds ?? 0, small.latencySeconds ?? 0)
    XCTAssertGreaterThan(results["chat.pte"]?.memoryBytes ?? 0, 10 << 20)
  }
}
