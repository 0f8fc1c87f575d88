/// How to generate text. The defaults give greedy decoding of up to 256 tokens.
public struct GenerationOptions: Sendable {
  public var maxTokens: Int?
  public var temperature: Double
  /// 0 turns off each of `topK` and `topP`.
  public var topK: Int
  public var topP: Double
  /// 0 stands for the penalty in the model's generation config, and 1 turns the penalty off.
  public var repetitionPenalty: Double
  /// If this is nil, each reply uses a new random seed.
  public var seed: UInt64?
  /// The text ends just before the first of these strings.
  public var stop: [String]
  /// Whether generation goes on past a stop token, as a benchmark needs.
  public var ignoresStopTokens = false
  /// The number of attention sinks. If it is above 0, generation goes on when the context is full.
  public var sinks = 0
  /// Turns on speculative decoding, with draft tokens looked up in the text so far. This changes
  /// only the speed, not the output.
  public var usesPromptLookup = false
  /// For the chat template: a JSON array of tools, and a JSON object of other variables.
  public var tools: String?
  public var templateVariables: String?
  /// Constrains the output to a JSON schema. This needs the library llguidance.
  public var jsonSchema: String?
  /// An encoder-decoder's number of beams. The default is the model's own.
  public var beams: Int?

  public init(
    maxTokens: Int? = nil, temperature: Double = 0, topK: Int = 0, topP: Double = 0,
    repetitionPenalty: Double = 0, seed: UInt64? = nil, stop: [String] = []
  ) {
    self.maxTokens = maxTokens
    self.temperature = temperature
    self.topK = topK
    self.topP = topP
    self.repetitionPenalty = repetitionPenalty
    self.seed = seed
    self.stop = stop
  }

  func apply(to request: inout depute_request, in arena: Arena) throws {
    try require(maxTokens ?? 1 > 0 && beams ?? 1 > 0, "maxTokens and beams must be positive")
    try require(topK >= 0 && sinks >= 0, "topK and sinks cannot be negative")
    var sampling = depute_sampling()
    sampling.struct_size = MemoryLayout.size(ofValue: sampling)
    sampling.temperature = temperature
    sampling.top_k = topK
    sampling.top_p = topP
    sampling.repetition_penalty = repetitionPenalty
    sampling.seed = seed ?? .random(in: .min ... .max)
    sampling.sinks = sinks
    sampling.ignore_stop = ignoresStopTokens ? 1 : 0
    sampling.prompt_lookup = usesPromptLookup ? 1 : 0

    request.sampling = arena.copy([sampling])
    request.max_tokens = maxTokens ?? 0
    request.beams = beams ?? 0
    (request.stop, request.stop_count) = (arena.copy(try stop.map(arena.string)), stop.count)
    request.tools = try arena.string(tools)
    request.template_variables = try arena.string(templateVariables)
    request.json_schema = try arena.string(jsonSchema)
  }
}
