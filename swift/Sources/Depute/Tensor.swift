import Foundation

/// A dense, row-major tensor that owns its memory.
///
/// It is a class because, as in PyTorch, a model that mutates its input writes to that tensor. Do
/// not change a tensor while a run or another thread is using it.
public final class Tensor: CustomStringConvertible, @unchecked Sendable {
  public let dtype: DType
  public let shape: [Int]
  let bytes: UnsafeMutableRawBufferPointer

  /// The number of elements.
  public var count: Int { bytes.count / dtype.size }
  public var description: String { "\(dtype)\(shape)" }

  /// Makes a tensor of zeros.
  public init(shape: [Int], dtype: DType = .float32) throws {
    let size = try Tensor.byteCount(shape, dtype)
    guard let memory = calloc(max(size, 1), 1) else {
      throw DeputeError(code: .outOfMemory, message: "cannot allocate \(dtype)\(shape)")
    }
    self.dtype = dtype
    self.shape = shape
    bytes = UnsafeMutableRawBufferPointer(start: memory, count: size)
  }

  /// Copies elements. Without a shape, the tensor has one dimension.
  public convenience init<Scalar: TensorScalar>(_ scalars: [Scalar], shape: [Int]? = nil) throws {
    try self.init(shape: shape ?? [scalars.count], dtype: Scalar.dtype)
    try require(scalars.count == count, "\(self) has \(count) elements, but got \(scalars.count)")
    scalars.withUnsafeBytes { bytes.copyMemory(from: $0) }
  }

  /// Copies the bytes of elements of any dtype.
  public convenience init(data: Data, shape: [Int], dtype: DType) throws {
    try self.init(shape: shape, dtype: dtype)
    try require(
      data.count == bytes.count, "\(self) has \(bytes.count) bytes, but got \(data.count)")
    bytes.copyBytes(from: data)
  }

  deinit { free(bytes.baseAddress) }

  /// Copies the elements out. It throws if they are of another type.
  public func scalars<Scalar: TensorScalar>(as type: Scalar.Type = Scalar.self) throws -> [Scalar] {
    try withUnsafeMutableBufferPointer(of: type) { Array($0) }
  }

  /// A copy of the elements' bytes.
  public var data: Data { Data(bytes) }

  /// Gives access to the elements without a copy, such as to refill a tensor for each video frame.
  public func withUnsafeMutableBufferPointer<Scalar: TensorScalar, Result>(
    of type: Scalar.Type, _ body: (UnsafeMutableBufferPointer<Scalar>) throws -> Result
  ) throws -> Result {
    try require(dtype == Scalar.dtype, "the tensor holds \(dtype), not \(Scalar.dtype)")
    return try withExtendedLifetime(self) { try bytes.withMemoryRebound(to: type, body) }
  }

  private static func byteCount(_ shape: [Int], _ dtype: DType) throws -> Int {
    try require(shape.count <= DEPUTE_MAX_RANK, "a tensor has at most \(DEPUTE_MAX_RANK) dims")
    return try shape.reduce(dtype.size) { total, size in
      let (product, overflows) = total.multipliedReportingOverflow(by: size)
      try require(size >= 0 && !overflows, "no tensor has the shape \(shape)")
      return product
    }
  }
}
