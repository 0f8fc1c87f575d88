package depute;

/** Receives a language model's text as it is generated, in fragments of whole characters. */
public interface TextListener {
  /** Returns true to continue generating. */
  boolean onText(String fragment);
}
