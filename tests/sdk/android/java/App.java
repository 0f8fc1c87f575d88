import android.content.Context;
import android.graphics.Bitmap;
import android.graphics.BitmapFactory;
import depute.Module;
import java.io.File;
import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Paths;

/** Stands for an installed app. tests/sdk/android/support.py sets the properties. */
final class App {
  static {
    // On a phone, the backends are linked into libdepute.
    for (String library : System.getProperty("plugins").split(File.pathSeparator)) {
      Module.loadPlugin(library);
    }
  }

  private App() {}

  /** Returns a fresh installation, whose cache is empty. */
  static Context install() throws IOException {
    File cache = Files.createTempDirectory(Paths.get("").toAbsolutePath(), "code_cache").toFile();
    return new Context(new File(System.getProperty("apk")), cache);
  }

  static Bitmap cat(Context context) throws IOException {
    try (InputStream stream = context.getAssets().open("cat.png")) {
      return BitmapFactory.decodeStream(stream, null, new BitmapFactory.Options());
    }
  }
}
