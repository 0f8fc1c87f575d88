package depute;

/** Receives each token as it is generated. */
public interface TokenListener {
  /** Returns whether to go on. */
  boolean onToken(long token);
}
