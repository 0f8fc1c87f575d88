#if canImport(ImageIO)
  import CoreGraphics
  import Foundation
  import ImageIO

  extension RGBImage {
    /// Draws an image in sRGB, on white. A `CGImage` has no orientation, so prefer `init(data:)` for
    /// a photo.
    public init(_ image: CGImage) throws {
      let (width, height) = (image.width, image.height)
      guard let space = CGColorSpace(name: CGColorSpace.sRGB),
        let context = CGContext(
          data: nil, width: width, height: height, bitsPerComponent: 8, bytesPerRow: 0,
          space: space, bitmapInfo: CGImageAlphaInfo.noneSkipLast.rawValue)
      else { throw DeputeError(code: .outOfMemory, message: "cannot draw the image") }
      let whole = CGRect(x: 0, y: 0, width: width, height: height)
      context.setFillColor(red: 1, green: 1, blue: 1, alpha: 1)
      context.fill(whole)
      context.draw(image, in: whole)
      self = try withExtendedLifetime(context) {
        let bytes = UnsafeRawBufferPointer(start: context.data, count: context.bytesPerRow * height)
        return try RGBImage(
          width: width, height: height, bytes: bytes, bytesPerRow: context.bytesPerRow,
          layout: .rgba)
      }
    }

    /// Decodes a JPEG, HEIC or PNG file, turns it upright, and shrinks it to at most `maxSide`.
    public init(data: Data, maxSide: Int = 2048) throws {
      let options: [CFString: Any] = [
        kCGImageSourceCreateThumbnailFromImageAlways: true,
        kCGImageSourceCreateThumbnailWithTransform: true,
        kCGImageSourceThumbnailMaxPixelSize: maxSide,
      ]
      guard let source = CGImageSourceCreateWithData(data as CFData, nil),
        let image = CGImageSourceCreateThumbnailAtIndex(source, 0, options as CFDictionary)
      else { throw DeputeError(code: .invalidArgument, message: "the data is not an image") }
      try self.init(image)
    }
  }
#endif
