/// A tensor's element type, numbered as in PyTorch.
public enum DType: Int32, CaseIterable, CustomStringConvertible, Sendable {
  case uint8, int8, int16, int32, int64, float16, float32, float64
  case complex64 = 9
  case bool = 11
  case bfloat16 = 15
  case uint16 = 27

  /// The size of one element, in bytes.
  public var size: Int { depute_dtype_size(rawValue) }
  public var description: String { String(cString: depute_dtype_name(rawValue)) }

  init(_ number: depute_dtype) throws {
    guard let known = DType(rawValue: number) else {
      throw DeputeError(code: .unsupported, message: "Swift has no DType numbered \(number)")
    }
    self = known
  }
}

/// A Swift type whose bytes are those of one element of a tensor.
public protocol TensorScalar: Sendable {
  static var dtype: DType { get }
}

extension Bool: TensorScalar { public static var dtype: DType { .bool } }
extension UInt8: TensorScalar { public static var dtype: DType { .uint8 } }
extension UInt16: TensorScalar { public static var dtype: DType { .uint16 } }
extension Int8: TensorScalar { public static var dtype: DType { .int8 } }
extension Int16: TensorScalar { public static var dtype: DType { .int16 } }
extension Int32: TensorScalar { public static var dtype: DType { .int32 } }
extension Int64: TensorScalar { public static var dtype: DType { .int64 } }
extension Float: TensorScalar { public static var dtype: DType { .float32 } }
extension Double: TensorScalar { public static var dtype: DType { .float64 } }
#if _pointerBitWidth(_64)
  extension Int: TensorScalar { public static var dtype: DType { .int64 } }
#endif
#if !(os(macOS) && arch(x86_64))
  extension Float16: TensorScalar { public static var dtype: DType { .float16 } }
#endif
