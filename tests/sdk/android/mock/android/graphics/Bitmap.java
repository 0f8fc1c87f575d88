package android.graphics;

import java.awt.image.BufferedImage;

/** As on Android, a HARDWARE bitmap or a recycled one refuses to give its pixels. */
public final class Bitmap {
  public enum Config {
    ARGB_8888,
    HARDWARE
  }

  private final BufferedImage image;
  private final Config config;
  private boolean recycled;

  public Bitmap(BufferedImage image, Config config) {
    this.image = image;
    this.config = config;
  }

  public int getWidth() {
    return image.getWidth();
  }

  public int getHeight() {
    return image.getHeight();
  }

  public Config getConfig() {
    return config;
  }

  public Bitmap copy(Config to, boolean isMutable) {
    return new Bitmap(image, to);
  }

  public void recycle() {
    recycled = true;
  }

  public void getPixels(int[] pixels, int offset, int stride, int x, int y, int width, int height) {
    if (recycled || config == Config.HARDWARE) {
      throw new IllegalStateException("the bitmap's pixels cannot be read");
    }
    image.getRGB(x, y, width, height, pixels, offset, stride);
  }
}
