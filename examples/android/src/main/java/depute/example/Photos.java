package depute.example;

import android.content.Context;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import java.io.IOException;
import java.io.InputStream;

/** Decodes photographs at a size that suits a screen. It ignores EXIF's orientation. */
final class Photos {
  interface Source {
    InputStream open() throws IOException;
  }

  private static final int MOST_PIXELS_A_SIDE = 1024;

  private Photos() {}

  static Bitmap sample(Context context) throws IOException {
    return decode(() -> context.getAssets().open("cat.png"));
  }

  static Bitmap decode(Source source) throws IOException {
    BitmapFactory.Options options = new BitmapFactory.Options();
    options.inJustDecodeBounds = true;
    read(source, options);
    options.inJustDecodeBounds = false;
    options.inSampleSize = 1 + Math.max(options.outWidth, options.outHeight) / MOST_PIXELS_A_SIDE;
    Bitmap photo = read(source, options);
    if (photo == null) {
      throw new IOException("the file is not an image");
    }
    return photo;
  }

  private static Bitmap read(Source source, BitmapFactory.Options options) throws IOException {
    try (InputStream stream = source.open()) {
      return BitmapFactory.decodeStream(stream, null, options);
    }
  }
}
