package depute.android;

import android.content.Context;
import android.content.res.AssetFileDescriptor;
import depute.Module;
import depute.Options;
import depute.Pipeline;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.FileOutputStream;
import java.io.IOException;
import java.io.InputStream;

/**
 * Loads files from the app's assets by name. An asset that cannot be memory-mapped inside the APK
 * is extracted once. Loading blocks, so do it off the main thread.
 */
public final class Assets {
  // The runtime maps a file in place only at an offset that is a multiple of this.
  private static final int ALIGNMENT = 16;

  private Assets() {}

  /** Returns the default options, with which backends keep compiled models in the app's cache. */
  public static Options options(Context context) {
    return new Options().cacheFolder(folder(context, "compiled").getPath());
  }

  public static Module module(Context context, String name) throws IOException {
    return module(context, name, options(context));
  }

  public static Module module(Context context, String name, Options options) throws IOException {
    try (AssetFileDescriptor asset = openMappable(context, name)) {
      return asset == null
          ? Module.load(file(context, name).getPath(), options)
          : Module.load(descriptor(asset), asset.getStartOffset(), asset.getLength(), options);
    }
  }

  public static Pipeline pipeline(Context context, String name) throws IOException {
    return pipeline(context, name, options(context));
  }

  public static Pipeline pipeline(Context context, String name, Options options)
      throws IOException {
    try (AssetFileDescriptor asset = openMappable(context, name)) {
      return asset == null
          ? Pipeline.load(file(context, name).getPath(), options)
          : Pipeline.load(descriptor(asset), asset.getStartOffset(), asset.getLength(), options);
    }
  }

  /** Returns the asset as a file of its own, such as the .ptd file for {@link Options#weights}. */
  public static File file(Context context, String name) throws IOException {
    File file = new File(folder(context, "assets"), name);
    if (!file.isFile()) {
      try (InputStream asset = context.getAssets().open(name)) {
        writeAtomically(asset, file);
      }
    }
    return file;
  }

  /**
   * Returns a folder in the code cache, which Android empties when the app or the system is
   * updated.
   */
  private static File folder(Context context, String name) {
    return new File(context.getCodeCacheDir(), "depute/" + name);
  }

  /** Returns null if the asset is compressed, misaligned or missing. */
  private static AssetFileDescriptor openMappable(Context context, String name) throws IOException {
    AssetFileDescriptor asset;
    try {
      asset = context.getAssets().openFd(name);
    } catch (FileNotFoundException compressedOrMissing) {
      return null;
    }
    if (asset.getStartOffset() % ALIGNMENT == 0) {
      return asset;
    }
    asset.close();
    return null;
  }

  private static int descriptor(AssetFileDescriptor asset) {
    return asset.getParcelFileDescriptor().getFd();
  }

  /**
   * Writes to a temporary file and renames it, so that neither a crash nor another process can
   * leave a partial file under the final name.
   */
  private static void writeAtomically(InputStream from, File to) throws IOException {
    to.getParentFile().mkdirs();
    File partial = File.createTempFile("partial", null, to.getParentFile());
    try {
      try (FileOutputStream out = new FileOutputStream(partial)) {
        byte[] chunk = new byte[1 << 20];
        for (int size; (size = from.read(chunk)) >= 0; ) {
          out.write(chunk, 0, size);
        }
        out.getFD().sync();
      }
      if (!partial.renameTo(to)) {
        throw new IOException("cannot rename " + partial + " to " + to);
      }
    } finally {
      partial.delete();
    }
  }
}
