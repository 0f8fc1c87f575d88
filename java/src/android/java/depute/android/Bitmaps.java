package depute.android;

import android.graphics.Bitmap;
import depute.Request;

/** Makes a pipeline's image {@link Request} from a {@link Bitmap}. */
public final class Bitmaps {
  private Bitmaps() {}

  /**
   * Copies the pixels of a bitmap of any size and config, with transparent ones drawn on white. The
   * task does its own resizing.
   */
  public static Request request(Bitmap bitmap) {
    // A HARDWARE bitmap, which ImageDecoder returns by default, is on the GPU and cannot be read.
    // The config is compared by name because this must compile against API level 23, which has no
    // Config.HARDWARE.
    if (!"HARDWARE".equals(String.valueOf(bitmap.getConfig()))) {
      return read(bitmap);
    }
    Bitmap copy = bitmap.copy(Bitmap.Config.ARGB_8888, false);
    if (copy == null) {
      throw new OutOfMemoryError("cannot copy the bitmap from the GPU");
    }
    try {
      return read(copy);
    } finally {
      copy.recycle();
    }
  }

  private static Request read(Bitmap bitmap) {
    int width = bitmap.getWidth();
    int height = bitmap.getHeight();
    int[] argb = new int[width * height];
    bitmap.getPixels(argb, 0, width, 0, 0, width, height);
    for (int i = 0; i < argb.length; i++) {
      argb[i] = onWhite(argb[i]);
    }
    return Request.image(argb, width, height);
  }

  private static int onWhite(int color) {
    int alpha = color >>> 24;
    int result = 0;
    for (int shift = 0; shift < 24; shift += 8) {
      result |= ((color >> shift & 255) * alpha + 255 * (255 - alpha) + 127) / 255 << shift;
    }
    return result;
  }
}
