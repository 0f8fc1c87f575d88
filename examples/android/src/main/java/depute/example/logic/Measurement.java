package depute.example.logic;

import java.util.Locale;

/** What {@link Benchmark} finds for one file. */
public final class Measurement {
  public final String name;
  /** Why the file did not load or run. It is null if the figures are valid. */
  public String error;
  /** Which of the file's alternatives was loaded. */
  public int alternative;
  public double loadMs;
  /** The median time of a run, or for a language model the time to its first token. */
  public double latencyMs;
  /** How much the process's resident memory grew, with the model loaded and warm. */
  public double memoryMib;
  /** The speed after the first token. It is 0 unless the file is a language model. */
  public double tokensPerSecond;

  Measurement(String name) {
    this.name = name;
  }

  @Override
  public String toString() {
    if (error != null) {
      return name + ": failed: " + error;
    }
    String line = String.format(Locale.ROOT,
        "%s: alternative %d, load %.1f ms, latency %.2f ms, memory %.1f MiB",
        name, alternative, loadMs, latencyMs, memoryMib);
    return tokensPerSecond == 0
        ? line
        : line + String.format(Locale.ROOT, ", %.1f tokens/s", tokensPerSecond);
  }
}
