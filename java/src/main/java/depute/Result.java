package depute;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** What a {@link Pipeline} gives. A field that its task does not fill is empty. */
public final class Result {
  /** A label, a detected object, an entity in a text, or a segment of speech. */
  public static final class Item {
    public final String label;
    /** The words of an entity or a segment. */
    public final String text;
    /** The label's index. In token classification without grouping, the token's position. */
    public final long index;
    public final double score;
    /** An entity's range of bytes in the text's UTF-8, or a segment's range of seconds. */
    public final double start;
    public final double end;
    /** An object's left, top, right and bottom, in pixels. */
    public final double[] box;

    private Item(String label, String text, long index, double score, double start, double end,
        double[] box) {
      this.label = label;
      this.text = text;
      this.index = index;
      this.score = score;
      this.start = start;
      this.end = end;
      this.box = box;
    }
  }

  /** Why a language model's text ended. The order is that of {@code depute_ending}. */
  public enum Ending {
    /** The task generates no text, or the model is an encoder-decoder or transcribes speech. */
    NONE,
    /** A stop token, a stop string, or the end of the grammar. */
    STOP,
    LENGTH,
    CONTEXT_FULL,
    LISTENER
  }

  public final Ending ending;
  public final String text;
  public final List<Item> items;
  public final float[] embedding;
  /** For segmentation, the index of each pixel's label, row by row. */
  public final int[] classes;

  private Result(String text, List<Item> items, float[] embedding, int[] classes, Ending ending) {
    this.ending = ending;
    this.text = text;
    this.items = Collections.unmodifiableList(items);
    this.embedding = embedding;
    this.classes = classes;
  }

  /** Receives a result from native.c, piece by piece. */
  static final class Builder {
    Result result;
    private final List<Item> items = new ArrayList<>();
    private final TextListener listener;
    private final LogitsAdjuster adjuster;

    Builder(TextListener listener, LogitsAdjuster adjuster) {
      this.listener = listener;
      this.adjuster = adjuster;
    }

    void adjust(long[] text, float[] logits) {
      adjuster.adjust(text, logits);
    }

    boolean fragment(byte[] text) {
      return listener == null || listener.onText(Native.decode(text));
    }

    void add(byte[] label, byte[] text, long index, double score, double start, double end,
        double left, double top, double right, double bottom) {
      double[] box = {left, top, right, bottom};
      items.add(new Item(Native.decode(label), Native.decode(text), index, score, start, end, box));
    }

    void end(byte[] text, float[] embedding, int[] classes, int ending) {
      result = new Result(Native.decode(text), items, embedding, classes, Ending.values()[ending]);
    }
  }
}
