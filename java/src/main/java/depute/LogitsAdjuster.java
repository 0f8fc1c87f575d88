package depute;

/** Changes a language model's logits before each token is picked. */
public interface LogitsAdjuster {
  /** {@code text} has the token ids so far. A logit of negative infinity forbids its token. */
  void adjust(long[] text, float[] logits);
}
