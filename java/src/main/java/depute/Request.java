package depute;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;

/**
 * One input for a {@link Pipeline}, with its settings. Each setter returns this object. A setting
 * that is left alone has the default of transformers' pipeline.
 */
public final class Request {
  private static final int TRUNCATE = 1;
  private static final int RAW_SCORES = 2;
  private static final int GROUP_ENTITIES = 4;
  private static final int TIMESTAMPS = 8;
  private static final int TRANSLATE = 16;

  byte[] pixels;
  float[] samples;
  double threshold;
  Sampling sampling = new Sampling();
  TextListener listener;
  LogitsAdjuster adjuster;
  Pipeline draft;
  private final List<String> texts = new ArrayList<>();
  private final List<String> messages = new ArrayList<>();
  private final List<String> stops = new ArrayList<>();
  private String language = "";
  private String messagesJson = "";
  private String tools = "";
  private String variables = "";
  private String schema = "";
  private String grammar = "";
  private boolean promptLookup;
  private int width;
  private int height;
  private int channels;
  private int rate;
  private int flags;
  private int topK;
  private int maxTokens;
  private int beams;

  private Request() {}

  public static Request text(String text) {
    Request request = new Request();
    request.texts.add(text);
    return request;
  }

  /** Two texts for a classifier of pairs, such as a query and a document for a reranker. */
  public static Request pair(String first, String second) {
    Request request = text(first);
    request.texts.add(second);
    return request;
  }

  /** An empty conversation. Add to it with {@link #message}, and run it again for each reply. */
  public static Request chat() {
    return new Request();
  }

  /** A conversation as a JSON array, whose messages may have more fields, such as "tool_calls". */
  public static Request chat(String json) {
    Request request = new Request();
    request.messagesJson = json;
    return request;
  }

  /** An image with 3 bytes for each pixel, in the order RGB, row by row. */
  public static Request image(byte[] rgb, int width, int height) {
    if (width < 1 || height < 1 || rgb.length != 3L * width * height) {
      throw new IllegalArgumentException(
          "an image of " + width + " by " + height + " pixels does not have " + rgb.length + " bytes");
    }
    Request request = new Request();
    request.pixels = rgb;
    request.width = width;
    request.height = height;
    return request;
  }

  /** An image with one ARGB color for each pixel, row by row. Alpha is ignored. */
  public static Request image(int[] argb, int width, int height) {
    if (width < 1 || height < 1 || argb.length != (long) width * height) {
      throw new IllegalArgumentException(
          "an image of " + width + " by " + height + " does not have " + argb.length + " pixels");
    }
    byte[] rgb = new byte[3 * argb.length];
    for (int i = 0; i < argb.length; i++) {
      rgb[3 * i] = (byte) (argb[i] >> 16);
      rgb[3 * i + 1] = (byte) (argb[i] >> 8);
      rgb[3 * i + 2] = (byte) argb[i];
    }
    return image(rgb, width, height);
  }

  /** Samples from -1 to 1, at any rate, with the channels interleaved. */
  public static Request audio(float[] samples, int sampleRate, int channels) {
    Request request = new Request();
    request.samples = samples;
    request.rate = positive("sampleRate", sampleRate);
    request.channels = positive("channels", channels);
    return request;
  }

  /** Appends a message, whose role is "system", "user" or "assistant". */
  public Request message(String role, String content) {
    messages.addAll(Arrays.asList(role, content));
    return this;
  }

  /** Truncates text that is too long for the model, instead of failing. */
  public Request truncate() {
    return with(TRUNCATE);
  }

  /** Gives a classifier's logits instead of probabilities. */
  public Request rawScores() {
    return with(RAW_SCORES);
  }

  /** Joins the tokens of each named entity. */
  public Request groupEntities() {
    return with(GROUP_ENTITIES);
  }

  /** Makes the result list each segment of speech, with its start and end time. */
  public Request timestamps() {
    return with(TIMESTAMPS);
  }

  /** Gives English text for speech in any language. */
  public Request translate() {
    return with(TRANSLATE);
  }

  /** The language of the speech, such as "fr". By default it is detected. */
  public Request language(String code) {
    language = code;
    return this;
  }

  public Request topK(int count) {
    topK = positive("topK", count);
    return this;
  }

  /** The score that a detected object must exceed. */
  public Request threshold(double score) {
    threshold = score == 0 ? -1 : score;
    return this;
  }

  public Request maxTokens(int count) {
    maxTokens = positive("maxTokens", count);
    return this;
  }

  public Request beams(int count) {
    beams = positive("beams", count);
    return this;
  }

  public Request sampling(Sampling settings) {
    sampling = settings;
    return this;
  }

  public Request onText(TextListener receiver) {
    listener = receiver;
    return this;
  }

  /** Ends the text just before the first of these strings. */
  public Request stop(String... strings) {
    stops.addAll(Arrays.asList(strings));
    return this;
  }

  /** Constrains the output to a JSON schema. This needs the library llguidance. */
  public Request jsonSchema(String json) {
    schema = json;
    return this;
  }

  /** Constrains the output to a grammar in Lark's syntax. This needs the library llguidance. */
  public Request grammar(String lark) {
    grammar = lark;
    return this;
  }

  public Request adjustLogits(LogitsAdjuster hook) {
    adjuster = hook;
    return this;
  }

  /** Gives the chat template a JSON array of tools. */
  public Request tools(String json) {
    tools = json;
    return this;
  }

  /** Gives the chat template a JSON object of variables. */
  public Request variables(String json) {
    variables = json;
    return this;
  }

  /**
   * Turns on speculative decoding, with draft tokens looked up in the text so far. This changes
   * only the speed, not the output.
   */
  public Request promptLookup() {
    promptLookup = true;
    return this;
  }

  /** Turns on speculative decoding with a smaller draft model. Only the speed changes. */
  public Request draft(Pipeline model) {
    draft = model;
    return this;
  }

  byte[] packedTexts() {
    List<String> all =
        new ArrayList<>(Arrays.asList(language, messagesJson, tools, variables, schema, grammar));
    all.addAll(stops);
    all.addAll(texts);
    all.addAll(messages);
    return Native.encode(all.toArray(new String[0]));
  }

  /** Returns the integer settings, in the order in which native.c reads them. */
  long[] numbers() {
    return new long[] {
      texts.size(), messages.size() / 2, width, height, channels, rate, flags, topK, maxTokens, beams,
      stops.size(), promptLookup ? 1 : 0, adjuster == null ? 0 : 1
    };
  }

  private Request with(int flag) {
    flags |= flag;
    return this;
  }

  private static int positive(String name, int count) {
    if (count < 1) {
      throw new IllegalArgumentException(name + " is " + count + "; give 1 or more");
    }
    return count;
  }
}
