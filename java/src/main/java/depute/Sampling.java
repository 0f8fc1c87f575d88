package depute;

/** How to sample tokens. The default is greedy decoding. Each setter returns this object. */
public final class Sampling {
  double temperature;
  int topK;
  double topP;
  double repetitionPenalty;
  long seed;
  int sinks;
  boolean ignoreStop;

  public Sampling temperature(double value) {
    temperature = value;
    return this;
  }

  public Sampling topK(int count) {
    topK = counted("topK", count);
    return this;
  }

  public Sampling topP(double share) {
    topP = share;
    return this;
  }

  /** A value above 1 makes the tokens that are already in the text less likely. */
  public Sampling repetitionPenalty(double value) {
    repetitionPenalty = value;
    return this;
  }

  public Sampling seed(long value) {
    seed = value;
    return this;
  }

  /**
   * Sets the number of attention sinks. With 0, generation ends when the context is full. Otherwise
   * it continues, keeping the first {@code count} tokens and the latest half of the context.
   */
  public Sampling sinks(int count) {
    sinks = counted("sinks", count);
    return this;
  }

  /** If true, a stop token is returned like any other token, and does not end generation. */
  public Sampling ignoreStop(boolean ignore) {
    ignoreStop = ignore;
    return this;
  }

  private static int counted(String name, int count) {
    if (count < 0) {
      throw new IllegalArgumentException(name + " is " + count + "; give 0 or more");
    }
    return count;
  }
}
