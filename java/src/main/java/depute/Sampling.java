package depute;

/** How to pick tokens. Each setter returns this, and with none the likeliest token is taken. */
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

  /** Above 1, it makes each token of the text so far less likely. */
  public Sampling repetitionPenalty(double value) {
    repetitionPenalty = value;
    return this;
  }

  public Sampling seed(long value) {
    seed = value;
    return this;
  }

  /** With this many, a full context is no end: those first tokens stay, with the latest half. */
  public Sampling sinks(int count) {
    sinks = counted("sinks", count);
    return this;
  }

  /** Gives a stop token like any other. */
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
