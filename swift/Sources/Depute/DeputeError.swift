// `import Depute` also gives the whole C API.
@_exported import CDepute
import Foundation

/// A failure of the runtime or of a backend. A cancelled task gets `CancellationError` instead.
public struct DeputeError: LocalizedError, CustomStringConvertible, Equatable {
  /// The values of `depute_status`.
  public enum Code: Int32, Sendable {
    /// A damaged or foreign file.
    case invalidFile = 1
    /// A wrong input, method or option.
    case invalidArgument
    /// Well formed, but not implemented.
    case unsupported
    /// A backend, device or library is missing.
    case unavailable
    case outOfMemory
    case backendFailed
    case ioFailed
  }

  public let code: Code
  public let message: String

  public var description: String { message }
  public var errorDescription: String? { message }
}

/// Throws if a C call failed. The error message is thread-local, so check straight after the call.
func check(_ status: depute_status) throws {
  if status == DEPUTE_OK { return }
  if status == DEPUTE_CANCELLED { throw CancellationError() }
  let message = String(cString: depute_last_error())
  throw DeputeError(code: .init(rawValue: status) ?? .backendFailed, message: message)
}

func require(_ condition: Bool, _ problem: @autoclosure () -> String) throws {
  if !condition { throw DeputeError(code: .invalidArgument, message: problem()) }
}
