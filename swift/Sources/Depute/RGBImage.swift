/// An image with three bytes for each pixel, in the order RGB, and no padding between its rows.
public struct RGBImage: Sendable {
  public let width: Int
  public let height: Int
  public let pixels: [UInt8]

  /// The order of the channels in pixels of four bytes. Alpha is dropped.
  public enum Layout: Sendable {
    case rgba
    /// The order of a camera's frames, in `kCVPixelFormatType_32BGRA`.
    case bgra
  }

  public init(width: Int, height: Int, pixels: [UInt8]) throws {
    try RGBImage.checkSize(width, height)
    let needed = width * height * 3
    try require(
      pixels.count == needed,
      "an image of \(width) by \(height) has \(needed) bytes, but got \(pixels.count)")
    self.width = width
    self.height = height
    self.pixels = pixels
  }

  /// Copies pixels of four bytes, whose rows may be padded.
  public init(
    width: Int, height: Int, bytes: UnsafeRawBufferPointer, bytesPerRow: Int, layout: Layout
  ) throws {
    try RGBImage.checkSize(width, height)
    try require(
      (width * 4...max(width * 4, bytes.count)).contains(bytesPerRow)
        && (height - 1) * bytesPerRow + width * 4 <= bytes.count,
      "\(bytes.count) bytes in rows of \(bytesPerRow) cannot hold \(width) by \(height) pixels")
    let (red, blue) = layout == .rgba ? (0, 2) : (2, 0)
    let pixels = [UInt8](unsafeUninitializedCapacity: width * height * 3) { rgb, count in
      for row in 0..<height {
        for pixel in stride(from: row * bytesPerRow, to: row * bytesPerRow + width * 4, by: 4) {
          rgb[count] = bytes[pixel + red]
          rgb[count + 1] = bytes[pixel + 1]
          rgb[count + 2] = bytes[pixel + blue]
          count += 3
        }
      }
    }
    try self.init(width: width, height: height, pixels: pixels)
  }

  private static func checkSize(_ width: Int, _ height: Int) throws {
    try require(
      min(width, height) > 0 && max(width, height) <= 32768,
      "the image is \(width) by \(height), but each side must have from 1 to 32,768 pixels")
  }
}
