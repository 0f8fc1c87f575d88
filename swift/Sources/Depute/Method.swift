// The type is nested, because on Apple's platforms `Method` alone also names an Objective-C type.
extension Module {
  /// The signature of a method in a file.
  public struct Method: Sendable {
    public let name: String
    public let inputs: [Parameter]
    public let outputs: [Parameter]

    public struct Parameter: Sendable {
      /// An input's name in the Python source. It is empty if the file has none, and for an output.
      public let name: String
      public let kind: Kind
    }

    public enum Kind: Sendable {
      /// The two shapes differ where a size is dynamic. An output has no lower bounds.
      case tensor(DType, maxShape: [Int], minShape: [Int]?)
      /// A number, a string or null, with the value that it had at export.
      case other(Value)
    }
  }
}

extension Module.Method {
  init(_ name: String, of module: OpaquePointer) throws {
    var inputCount = 0
    var outputCount = 0
    try check(depute_method_arity(module, name, &inputCount, &outputCount))
    self.name = name
    inputs = try (0..<inputCount).map { index in
      var argument = depute_argument()
      var label: UnsafePointer<CChar>?
      var least = [Int64](repeating: 0, count: Int(DEPUTE_MAX_RANK))
      try check(depute_describe_input(module, name, index, &argument))
      try check(depute_input_details(module, name, index, &label, &least))
      let kind = try Kind(argument, minShape: least.prefix(Int(argument.rank)).map(Int.init))
      return Parameter(name: label.map(String.init(cString:)) ?? "", kind: kind)
    }
    outputs = try (0..<outputCount).map { index in
      var argument = depute_argument()
      try check(depute_describe_output(module, name, index, &argument))
      return Parameter(name: "", kind: try Kind(argument, minShape: nil))
    }
  }
}

extension Module.Method.Kind {
  fileprivate init(_ argument: depute_argument, minShape: [Int]?) throws {
    self =
      argument.kind == DEPUTE_TENSOR
      ? .tensor(try DType(argument.dtype), maxShape: argument.shape, minShape: minShape)
      : .other(try Value(argument))
  }
}
