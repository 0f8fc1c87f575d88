import Depute
import XCTest

final class TaskTests: XCTestCase {
  func testResNetSeesACatInThePhotograph() async throws {
    let classifier = try await Pipeline.load(file("photo.pte"))
    let labels = try await classifier.classify(photograph())
    print("ResNet-50 sees:", labels.map { "\($0.label) \(Int($0.score * 100))%" })
    XCTAssert((281...285).contains(labels[0].index), "\(labels) has none of ImageNet's cats first")
    XCTAssertEqual(labels.count, 5)
  }

  func testClassification() async throws {
    let expected = try Expected.read()
    let classes = try await Pipeline.load(file("classifier.pte")).classify(photograph(), top: 3)
    XCTAssertEqual(classes.map(\.label), expected.classes.map(\.label))
    assertClose(classes.map(\.score), expected.classes.map(\.score))

    let reranker = try await Pipeline.load(file("reranker.pte"))
    let ranks = try await reranker.classify("a cat", pair: "the dog", top: 2)
    assertClose(ranks.map(\.score), expected.ranks.map(\.score))
  }

  func testDetection() async throws {
    let expected = try Expected.read().objects
    let found = try await Pipeline.load(file("detector.pte")).detect(photograph(), threshold: 0)
    XCTAssertEqual(found.map(\.label), expected.map(\.label))
    // Python cuts the corners to whole pixels.
    assertClose(
      found.flatMap { [$0.left, $0.top, $0.right, $0.bottom] },
      expected.flatMap { item in ["xmin", "ymin", "xmax", "ymax"].compactMap { item.box?[$0] } },
      within: 1)
  }

  func testSegmentation() async throws {
    let mask = try await Pipeline.load(file("segmenter.pte")).segment(photograph())
    let areas = Dictionary(mask.classes.map { (mask.labels[$0] ?? "", 1) }, uniquingKeysWith: +)
    XCTAssertEqual(areas, try Expected.read().areas)
    XCTAssertEqual([mask.width, mask.height], [451, 300])
  }

  func testEmbeddings() async throws {
    let expected = try Expected.read()
    let image = try await Pipeline.load(file("image_encoder.pte")).embed(photograph())
    assertClose(image, expected.imageEmbedding)
    let embedder = try await Pipeline.load(file("embedder.pte"))
    assertClose(try await embedder.embed(expected.text), expected.textEmbedding)

    let long = String(repeating: "cat ", count: 200)
    await assertFails(.invalidArgument, "tokens") { try await embedder.embed(long) }
    let cut = try await embedder.embed(long, truncates: true)
    XCTAssertEqual(cut.count, expected.textEmbedding.count)
  }

  func testEntitiesIndexTheSwiftString() async throws {
    let expected = try Expected.read()
    let entities = try await Pipeline.load(file("tagger.pte")).entities(in: expected.text)
    XCTAssertEqual(entities.map { [$0.label, String(expected.text[$0.range])] }, expected.entities)
    XCTAssertGreaterThan(entities.count, 1)
  }

  func testSpeech() async throws {
    let recognizer = try await Pipeline.load(file("speech.pte"))
    let transcript = try await recognizer.transcribe(stereo(), sampleRate: 8000, channels: 2)
    XCTAssertEqual(transcript.text, try Expected.read().transcript)
    XCTAssertFalse(transcript.text.isEmpty)
  }

  func testWhispersSettings() async throws {
    let (whisper, expected) = try await (Pipeline.load(file("whisper.pte")), Expected.read())
    var texts = [String]()
    for (language, translates) in [(nil, false), ("ja", false), ("ja", true)] {
      let transcript = try await whisper.transcribe(
        stereo(), sampleRate: 8000, channels: 2, language: language, translates: translates)
      texts.append(transcript.text)
    }
    XCTAssertEqual(texts, expected.whispered)
    XCTAssert(texts[0] != texts[1] && texts[1] != texts[2], "a setting has no effect: \(texts)")
    let timed = try await whisper.transcribe(
      stereo(), sampleRate: 8000, channels: 2, timestamps: true)
    assertClose(timed.segments.flatMap { [$0.start, $0.end] }, expected.times)
  }

  func testAWrongCallThrows() async throws {
    let classifier = try await Pipeline.load(file("classifier.pte"))
    await assertFails(.invalidArgument, "task is image-classification, not object-detection") {
      try await classifier.detect(photograph())
    }
    await assertFails(.invalidArgument, "must be positive") {
      try await classifier.classify(photograph(), top: -1)
    }
    await assertFails(.invalidArgument, "not text-generation") {
      try await fragments(of: classifier.stream("Hi"))
    }
    await assertFails(.invalidArgument, "no chat template") { try Chat(classifier) }
    await assertFails(.invalidFile, "holds no task") { try await Pipeline.load(file("net.pte")) }
  }
}
