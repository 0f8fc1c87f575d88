package depute.example.logic;

import depute.Result;
import java.util.Locale;

/** Presents what a classifier, a detector or a segmenter finds in a photograph. */
public final class Scene {
  private static final int[] COLORS = {
    0xE6194B, 0x3CB44B, 0xFFE119, 0x4363D8, 0xF58231, 0x911EB4, 0x42D4F4, 0xF032E6
  };

  private Scene() {}

  /** Gives a line for each label, with its score, or for a segment its share of the pixels. */
  public static String describe(Result result) {
    StringBuilder lines = new StringBuilder();
    for (Result.Item item : result.items) {
      double share = result.classes.length == 0 ? item.score : area(result.classes, item.index);
      lines.append(String.format(Locale.ROOT, "%.1f%% %s\n", 100 * share, item.label));
    }
    return lines.toString();
  }

  /** Blends each ARGB pixel, in place, with its segment's color. Other tasks change nothing. */
  public static void tint(int[] pixels, Result result) {
    for (int i = 0; i < result.classes.length; i++) {
      int color = COLORS[result.classes[i] % COLORS.length];
      pixels[i] = 0xFF000000 | (half(pixels[i]) + half(color));
    }
  }

  private static int half(int color) {
    return (color >> 1) & 0x7F7F7F;
  }

  private static double area(int[] classes, long index) {
    int count = 0;
    for (int pixelClass : classes) {
      count += pixelClass == index ? 1 : 0;
    }
    return (double) count / classes.length;
  }
}
