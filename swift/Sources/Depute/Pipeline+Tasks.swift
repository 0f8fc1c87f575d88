/// The tasks that give their whole result at once.
extension Pipeline {
  /// Returns the `top` likeliest labels, best first.
  public func classify(_ image: RGBImage, top: Int = 5) async throws -> [Classification] {
    try require(top > 0, "top is \(top), but must be positive")
    return try await run("image-classification") { request, arena in
      request.set(image, in: arena)
      request.top_k = top
    } read: {
      $0.classifications()
    }
  }

  /// Classifies a text, or a pair of texts as a reranker does.
  public func classify(
    _ text: String, pair: String? = nil, top: Int = 1, truncates: Bool = false
  ) async throws -> [Classification] {
    try require(top > 0, "top is \(top), but must be positive")
    return try await run("text-classification") { request, arena in
      (request.text, request.text_pair) = try (arena.string(text), arena.string(pair))
      request.top_k = top
      request.set(flag: DEPUTE_TRUNCATE, truncates)
    } read: {
      $0.classifications()
    }
  }

  /// Returns the objects whose score exceeds `threshold`.
  public func detect(_ image: RGBImage, threshold: Double = 0.5) async throws -> [Detection] {
    try await run("object-detection") { request, arena in
      request.set(image, in: arena)
      // The C API would read a threshold of 0 as the default, 0.5.
      request.threshold = max(threshold, .leastNormalMagnitude)
    } read: {
      $0.detections()
    }
  }

  public func segment(_ image: RGBImage) async throws -> Segmentation {
    try await run("image-segmentation") { request, arena in
      request.set(image, in: arena)
    } read: {
      $0.segmentation(of: image)
    }
  }

  public func embed(_ image: RGBImage) async throws -> [Float] {
    try await run("image-feature-extraction") { request, arena in
      request.set(image, in: arena)
    } read: {
      $0.vector()
    }
  }

  public func embed(_ text: String, truncates: Bool = false) async throws -> [Float] {
    try await run("feature-extraction") { request, arena in
      request.text = try arena.string(text)
      request.set(flag: DEPUTE_TRUNCATE, truncates)
    } read: {
      $0.vector()
    }
  }

  /// Finds the named entities, and joins the tokens of each.
  public func entities(in text: String, truncates: Bool = false) async throws -> [Entity] {
    try await run("token-classification") { request, arena in
      request.text = try arena.string(text)
      request.set(flag: DEPUTE_GROUP_ENTITIES, true)
      request.set(flag: DEPUTE_TRUNCATE, truncates)
    } read: {
      $0.entities(in: text)
    }
  }

  /// Transcribes samples from -1 to 1, whose channels are interleaved. The last three parameters
  /// apply only to Whisper. `language` is a code such as "fr", and is detected by default.
  public func transcribe(
    _ samples: [Float], sampleRate: Int, channels: Int = 1, language: String? = nil,
    translates: Bool = false, timestamps: Bool = false
  ) async throws -> Transcript {
    try require(sampleRate > 0 && channels > 0, "sampleRate and channels must be positive")
    return try await run("automatic-speech-recognition") { request, arena in
      (request.samples, request.sample_count) = (arena.copy(samples), samples.count)
      (request.sample_rate, request.channels) = (sampleRate, channels)
      request.language = try arena.string(language)
      request.set(flag: DEPUTE_TRANSLATE, translates)
      request.set(flag: DEPUTE_TIMESTAMPS, timestamps)
    } read: {
      $0.transcript()
    }
  }

  private func run<Result: Sendable>(
    _ task: String, fill: @escaping @Sendable (inout depute_request, Arena) throws -> Void,
    read: @escaping @Sendable (depute_result) -> Result
  ) async throws -> Result {
    try await module.perform { _ in read(try self.runOnQueue(for: [task], fill)) }
  }
}

/// These copy a result out of the pipeline's memory.
extension depute_result {
  private var allItems: UnsafeBufferPointer<depute_item> { .init(start: items, count: item_count) }

  fileprivate func classifications() -> [Classification] {
    allItems.map { .init(label: String(cString: $0.label), index: Int($0.index), score: $0.score) }
  }

  fileprivate func detections() -> [Detection] {
    allItems.map {
      Detection(
        label: String(cString: $0.label), index: Int($0.index), score: $0.score, left: $0.box.0,
        top: $0.box.1, right: $0.box.2, bottom: $0.box.3)
    }
  }

  fileprivate func segmentation(of image: RGBImage) -> Segmentation {
    let labels = allItems.map { (Int32($0.index), String(cString: $0.label)) }
    return Segmentation(
      width: image.width, height: image.height,
      classes: Array(UnsafeBufferPointer(start: classes, count: class_count)),
      labels: Dictionary(uniqueKeysWithValues: labels))
  }

  fileprivate func vector() -> [Float] {
    Array(UnsafeBufferPointer(start: embedding, count: embedding_size))
  }

  fileprivate func entities(in source: String) -> [Entity] {
    let bytes = source.utf8
    func place(_ offset: Double) -> String.Index {
      bytes.index(bytes.startIndex, offsetBy: min(Int(offset), bytes.count))
    }
    return allItems.map {
      let range = place($0.start)..<place(max($0.start, $0.end))
      return Entity(label: String(cString: $0.label), score: $0.score, range: range)
    }
  }

  fileprivate func transcript() -> Transcript {
    Transcript(
      text: String(cString: text),
      segments: allItems.map { .init(text: String(cString: $0.text), start: $0.start, end: $0.end) }
    )
  }
}
