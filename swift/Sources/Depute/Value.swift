/// An input or an output of a method. Tuples, lists and dicts are flattened.
public enum Value: Sendable {
  case tensor(Tensor)
  case int(Int)
  case double(Double)
  case bool(Bool)
  case string(String)
  /// Python's `None`.
  case null

  public var tensor: Tensor? {
    if case .tensor(let tensor) = self { tensor } else { nil }
  }
}

extension Value {
  /// Copies a result out of the module's memory.
  init(_ argument: depute_argument) throws {
    switch Int(argument.kind) {
    case DEPUTE_TENSOR:
      let tensor = try Tensor(shape: argument.shape, dtype: DType(argument.dtype))
      tensor.bytes.copyMemory(from: .init(start: argument.data, count: tensor.bytes.count))
      self = .tensor(tensor)
    case DEPUTE_INT: self = .int(Int(argument.integer))
    case DEPUTE_REAL: self = .double(argument.real)
    case DEPUTE_BOOLEAN: self = .bool(argument.integer != 0)
    case DEPUTE_STRING: self = .string(String(cString: argument.string))
    default: self = .null
    }
  }

  /// The result points into a tensor's own memory, so keep the tensor alive while it is in use.
  func argument(in arena: Arena) throws -> depute_argument {
    var argument = depute_argument()
    let kind: Int
    switch self {
    case .tensor(let tensor):
      kind = DEPUTE_TENSOR
      argument.dtype = tensor.dtype.rawValue
      argument.shape = tensor.shape
      argument.data = tensor.bytes.baseAddress
    case .int(let number): (kind, argument.integer) = (DEPUTE_INT, Int64(number))
    case .double(let number): (kind, argument.real) = (DEPUTE_REAL, number)
    case .bool(let flag): (kind, argument.integer) = (DEPUTE_BOOLEAN, flag ? 1 : 0)
    case .string(let text): (kind, argument.string) = (DEPUTE_STRING, try arena.string(text))
    case .null: kind = DEPUTE_NONE
    }
    argument.kind = depute_kind(kind)
    return argument
  }
}

extension depute_argument {
  /// `sizes` as an array. Swift imports that C array as a tuple, which cannot be indexed.
  var shape: [Int] {
    get {
      withUnsafeBytes(of: sizes) { $0.bindMemory(to: Int64.self).prefix(Int(rank)).map(Int.init) }
    }
    set {
      rank = Int32(newValue.count)
      newValue.map(Int64.init).withUnsafeBytes { given in
        withUnsafeMutableBytes(of: &sizes) { $0.copyMemory(from: given) }
      }
    }
  }
}
