import Depute
import XCTest

final class TensorTests: XCTestCase {
  func testElementsGoInAndComeOut() throws {
    let tensor = try Tensor([Float]([1, 2, 3, 4, 5, 6]), shape: [2, 3])
    XCTAssertEqual(tensor.description, "float32[2, 3]")
    try tensor.withUnsafeMutableBufferPointer(of: Float.self) { $0[5] = 9 }
    XCTAssertEqual(try tensor.scalars(as: Float.self), [1, 2, 3, 4, 5, 9])
    let bytes = try Tensor(data: tensor.data, shape: [6], dtype: .float32)
    XCTAssertEqual(try bytes.scalars(as: Float.self), [1, 2, 3, 4, 5, 9])
    XCTAssertEqual(try Tensor([1, 2]).scalars(as: Int64.self), [1, 2])
    XCTAssertEqual(try Tensor(shape: [], dtype: .bool).scalars(), [false])
    XCTAssertEqual(try Tensor([Float](), shape: [0, 3]).scalars(as: Float.self), [])
  }

  func testEachDTypeHasTheRuntimesNumber() {
    XCTAssertEqual(
      DType.allCases.map { "\($0)" }.joined(separator: " "),
      "uint8 int8 int16 int32 int64 float16 float32 float64 complex64 bool bfloat16 uint16")
  }

  func testAWrongTensorThrows() async {
    await assertFails(.invalidArgument, "has 4 elements, but got 1") { try Tensor([1], shape: [4]) }
    await assertFails(.invalidArgument, "no tensor has") { try Tensor(shape: [-1]) }
    await assertFails(.invalidArgument, "no tensor has") { try Tensor(shape: [.max, 2]) }
    await assertFails(.outOfMemory, "cannot allocate") { try Tensor(shape: [1 << 60]) }
    await assertFails(.invalidArgument, "at most 16") {
      try Tensor(shape: .init(repeating: 1, count: 17))
    }
    await assertFails(.invalidArgument, "has 4 bytes, but got 0") {
      try Tensor(data: Data(), shape: [1], dtype: .int32)
    }
    await assertFails(.invalidArgument, "holds int64, not float32") {
      try Tensor([1]).scalars(as: Float.self)
    }
  }

  func testAnImageFromPaddedRows() async throws {
    let rows: [UInt8] = [1, 2, 3, 255, 0, 0, 4, 5, 6, 255]
    func image(height: Int, _ layout: RGBImage.Layout) throws -> RGBImage {
      try rows.withUnsafeBytes {
        try RGBImage(width: 1, height: height, bytes: $0, bytesPerRow: 6, layout: layout)
      }
    }
    XCTAssertEqual(try image(height: 2, .rgba).pixels, [1, 2, 3, 4, 5, 6])
    XCTAssertEqual(try image(height: 2, .bgra).pixels, [3, 2, 1, 6, 5, 4])
    await assertFails(.invalidArgument, "cannot hold 1 by 3") { try image(height: 3, .rgba) }
    await assertFails(.invalidArgument, "each side") { try image(height: 0, .rgba) }
    await assertFails(.invalidArgument, "has 12 bytes, but got 10") {
      try RGBImage(width: 2, height: 2, pixels: rows)
    }
  }

  #if canImport(ImageIO)
    func testAPhotographIsDecodedUpright() throws {
      let (decoded, plain) = try (RGBImage(data: Data(contentsOf: file("cat.jpg"))), photograph())
      XCTAssertEqual([decoded.width, decoded.height], [plain.width, plain.height])
      let distance = zip(decoded.pixels, plain.pixels).map { abs(Int($0) - Int($1)) }.reduce(0, +)
      XCTAssertLessThan(distance / plain.pixels.count, 5)
    }
  #endif
}
