package depute;

/** Receives each token as it is generated. */
public interface TokenListener {
  /** Returns true to continue generating. */
  boolean onToken(long token);
}
