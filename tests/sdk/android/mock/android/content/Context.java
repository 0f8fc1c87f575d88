package android.content;

import android.content.res.AssetManager;
import java.io.File;

/** An installed app: its APK and its code cache. */
public class Context {
  private final AssetManager assets;
  private final File codeCache;

  public Context(File apk, File codeCache) {
    assets = new AssetManager(apk);
    this.codeCache = codeCache;
  }

  public AssetManager getAssets() {
    return assets;
  }

  public File getCodeCacheDir() {
    return codeCache;
  }
}
