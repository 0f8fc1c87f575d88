/// Copies of Swift values at fixed addresses, for C structs to point to during one call.
final class Arena {
  private var blocks: [UnsafeRawPointer] = []

  static func with<Result>(_ body: (Arena) throws -> Result) rethrows -> Result {
    let arena = Arena()
    defer { for block in arena.blocks { block.deallocate() } }
    return try body(arena)
  }

  /// The items must be C types, because they are never deinitialized.
  func copy<Item>(_ items: [Item]) -> UnsafePointer<Item> {
    let block = UnsafeMutablePointer<Item>.allocate(capacity: items.count)
    block.initialize(from: items, count: items.count)
    blocks.append(block)
    return UnsafePointer(block)
  }

  func string(_ text: String?) throws -> UnsafePointer<CChar>? {
    guard let text else { return nil }
    try require(!text.utf8.contains(0), "a text holds a NUL character, which C would end it at")
    return copy(Array(text.utf8CString))
  }
}
