// The example in the first release's manual, when `Depute` was only the C API. It must keep working.
import Depute
import Foundation

struct Failure: Error { let message = String(cString: depute_last_error()) }
func check(_ status: depute_status) throws { if status != DEPUTE_OK { throw Failure() } }

func classify(_ pixels: inout [Float]) throws -> [Float] {
  var module: OpaquePointer?
  try check(depute_load(Bundle.main.path(forResource: "resnet50", ofType: "pte"), nil, &module))
  defer { depute_free(module) }

  var input = depute_argument(), output = depute_argument()
  try check(depute_describe_input(module, nil, 0, &input))
  precondition(pixels.count == 3 * 224 * 224)
  return try pixels.withUnsafeMutableBytes { bytes in
    input.data = bytes.baseAddress
    try check(depute_run(module, nil, &input, 1, &output, 1))
    let logits = output.data.assumingMemoryBound(to: Float.self)
    return Array(UnsafeBufferPointer(start: logits, count: Int(output.sizes.1)))
  }
}
