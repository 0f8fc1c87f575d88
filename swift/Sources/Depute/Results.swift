/// A label with its score.
public struct Classification: Hashable, Sendable {
  public let label: String
  public let index: Int
  public let score: Double
}

/// An object in an image. Its box is in pixels.
public struct Detection: Hashable, Sendable {
  public let label: String
  public let index: Int
  public let score: Double
  public let left, top, right, bottom: Double
}

/// The class of each pixel of an image.
public struct Segmentation: Sendable {
  public let width, height: Int
  /// Each pixel's class index, row by row.
  public let classes: [Int32]
  /// The labels of the indices that occur.
  public let labels: [Int32: String]
}

/// A named entity in a text.
public struct Entity: Hashable, Sendable {
  public let label: String
  public let score: Double
  /// Where it is in the text that was given.
  public let range: Range<String.Index>
}

/// The words in a recording.
public struct Transcript: Sendable {
  public struct Segment: Hashable, Sendable {
    public let text: String
    /// In seconds.
    public let start, end: Double
  }

  public let text: String
  /// Empty unless timestamps were asked for.
  public let segments: [Segment]
}

/// The text that a model generated.
public struct Completion: Equatable, Sendable {
  public enum Ending: Sendable {
    /// A stop token, a stop string, or the end of the grammar.
    case stop
    case maxTokens
    case contextFull
  }

  public let text: String
  /// Why generation ended. It is nil for an encoder-decoder, which does not report a reason.
  public let ending: Ending?
}
