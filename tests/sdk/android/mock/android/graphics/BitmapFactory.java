package android.graphics;

import java.awt.image.BufferedImage;
import java.io.IOException;
import java.io.InputStream;
import javax.imageio.ImageIO;

/** Decodes with ImageIO, always at full size. */
public class BitmapFactory {
  public static class Options {
    public boolean inJustDecodeBounds;
    public int inSampleSize;
    public int outWidth;
    public int outHeight;
  }

  public static Bitmap decodeStream(InputStream stream, Rect padding, Options options) {
    BufferedImage image;
    try {
      image = ImageIO.read(stream);
    } catch (IOException unreadable) {
      return null;
    }
    options.outWidth = image.getWidth();
    options.outHeight = image.getHeight();
    return options.inJustDecodeBounds ? null : new Bitmap(image, Bitmap.Config.ARGB_8888);
  }
}
