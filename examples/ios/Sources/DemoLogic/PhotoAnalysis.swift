import Depute

/// What a classifier or a segmenter sees in a photograph.
public struct PhotoAnalysis: Sendable {
  public struct Finding: Hashable, Sendable {
    public let label: String
    /// A classifier's probability, or the part of the image that a segment covers.
    public let share: Double
  }

  /// The largest share comes first.
  public let findings: [Finding]
  /// The photograph, in which each segment is tinted with a colour of its own.
  public let picture: RGBImage

  public init(of photo: RGBImage, by pipeline: Pipeline) async throws {
    guard pipeline.task == "image-segmentation" else {
      findings = try await pipeline.classify(photo).map {
        Finding(label: $0.label, share: $0.score)
      }
      picture = photo
      return
    }
    let mask = try await pipeline.segment(photo)
    let areas = Dictionary(mask.classes.lazy.map { ($0, 1.0) }, uniquingKeysWith: +)
    findings = mask.labels
      .map { Finding(label: $1, share: areas[$0, default: 0] / Double(mask.classes.count)) }
      .sorted { $0.share > $1.share }
    picture = try PhotoAnalysis.tint(photo, by: mask)
  }

  private static func tint(_ photo: RGBImage, by mask: Segmentation) throws -> RGBImage {
    var pixels = photo.pixels
    for (pixel, index) in mask.classes.enumerated() {
      // Multiplying by a large odd number gives neighbouring indices unrelated colours.
      let colour = UInt32(index + 1) &* 0x9E37_79B1
      for channel in 0..<3 {
        let tint = UInt8(truncatingIfNeeded: colour >> (8 * channel + 8))
        pixels[3 * pixel + channel] = pixels[3 * pixel + channel] / 2 + tint / 2
      }
    }
    return try RGBImage(width: photo.width, height: photo.height, pixels: pixels)
  }
}
