import Depute
import XCTest

/// A file that tests/swift/files.py wrote into the folder that DEPUTE_TEST_FILES names.
func file(_ name: String) throws -> URL {
  guard let folder = ProcessInfo.processInfo.environment["DEPUTE_TEST_FILES"] else {
    throw XCTSkip("DEPUTE_TEST_FILES is not set. Run `make test-all PART=swift` instead")
  }
  return URL(fileURLWithPath: folder).appendingPathComponent(name)
}

/// What Python gives for those files.
struct Expected: Decodable {
  struct Item: Decodable {
    let label: String
    let score: Double
    let box: [String: Double]?
  }

  let image, logits, imageEmbedding, textEmbedding: [Float]
  let classes, objects, ranks: [Item]
  let areas: [String: Int]
  let entities: [[String]]
  let whispered, seen: [String]
  let times: [Double]
  let text, rewritten, continuation, transcript: String

  static func read() throws -> Expected {
    try JSONDecoder().decode(Expected.self, from: Data(contentsOf: file("expected.json")))
  }
}

func photograph() throws -> RGBImage {
  let pixels = try Data(contentsOf: file("cat.ppm")).suffix(451 * 300 * 3)
  return try RGBImage(width: 451, height: 300, pixels: Array(pixels))
}

/// One second of sound in two channels, at 8,000 Hz.
func stereo() throws -> [Float] {
  let bytes = try Data(contentsOf: file("stereo_8000.f32"))
  return try Tensor(data: bytes, shape: [16000], dtype: .float32).scalars()
}

func assertClose<Number: BinaryFloatingPoint>(
  _ got: [Number], _ expected: [Number], within accuracy: Number = 1e-4,
  file: StaticString = #filePath, line: UInt = #line
) {
  XCTAssertEqual(got.count, expected.count, file: file, line: line)
  XCTAssertFalse(got.isEmpty, file: file, line: line)
  for (x, y) in zip(got, expected) {
    XCTAssertEqual(x, y, accuracy: accuracy, file: file, line: line)
  }
}

func assertFails<Result>(
  _ code: DeputeError.Code, _ part: String, file: StaticString = #filePath, line: UInt = #line,
  _ body: () async throws -> Result
) async {
  do {
    _ = try await body()
    XCTFail("nothing was thrown", file: file, line: line)
  } catch {
    XCTAssertEqual((error as? DeputeError)?.code, code, "\(error)", file: file, line: line)
    XCTAssert(error.localizedDescription.contains(part), "\(error)", file: file, line: line)
  }
}

func fragments(of stream: TextStream) async throws -> [String] {
  try await stream.reduce(into: []) { $0.append($1) }
}
