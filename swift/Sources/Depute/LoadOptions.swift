import Foundation

/// How to load a file.
public struct LoadOptions: Sendable {
  /// The number of threads. The default, 0, is one for each performance core of the CPU.
  public var threads: Int
  /// Run-time options, by backend and then by key. Each backend's manual lists its own.
  public var backends: [String: [String: String]]
  /// The .ptd file, if the weights were saved in a separate file.
  public var weights: URL?
  /// Where backends keep compiled models. The default is in the app's Library/Caches.
  public var cacheFolder: URL?
  /// The most memory, in bytes, that the model may allocate. The default is 64 GiB.
  public var memoryLimit: Int?
  /// Whether the file's checksum is verified, which reads the whole file.
  public var verifiesChecksum: Bool

  public init(
    threads: Int = 0, backends: [String: [String: String]] = [:], weights: URL? = nil,
    cacheFolder: URL? = nil, memoryLimit: Int? = nil, verifiesChecksum: Bool = true
  ) {
    self.threads = threads
    self.backends = backends
    self.weights = weights
    self.cacheFolder = cacheFolder
    self.memoryLimit = memoryLimit
    self.verifiesChecksum = verifiesChecksum
  }

  func native(in arena: Arena) throws -> depute_load_options {
    try require(threads >= 0, "threads is \(threads), which is negative")
    try require(memoryLimit ?? 1 > 0, "memoryLimit must be positive")
    let pairs = try backends.flatMap { backend, options in
      try options.map {
        try depute_option(
          backend: arena.string(backend), key: arena.string($0), value: arena.string($1))
      }
    }
    var limits = depute_limits()
    limits.struct_size = MemoryLayout.size(ofValue: limits)
    limits.memory = UInt64(memoryLimit ?? 0)

    var options = depute_load_options()
    options.struct_size = MemoryLayout.size(ofValue: options)
    options.threads = threads
    (options.options, options.option_count) = (arena.copy(pairs), pairs.count)
    options.weights_path = try arena.string(weights?.path)
    options.cache_folder = try arena.string(cacheFolder?.path)
    options.limits = arena.copy([limits])
    options.flags = verifiesChecksum ? 0 : UInt64(DEPUTE_LOAD_SKIP_CHECKSUM)
    return options
  }
}
