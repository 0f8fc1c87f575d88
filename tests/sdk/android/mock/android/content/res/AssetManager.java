package android.content.res;

import android.os.ParcelFileDescriptor;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.FilterInputStream;
import java.io.IOException;
import java.io.InputStream;
import java.io.RandomAccessFile;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.util.zip.ZipEntry;
import java.util.zip.ZipFile;

/** Reads the assets of a real APK. */
public final class AssetManager {
  private final File apk;

  public AssetManager(File apk) {
    this.apk = apk;
  }

  public String[] list(String folder) throws IOException {
    String prefix = folder.isEmpty() ? "assets/" : "assets/" + folder + "/";
    try (ZipFile zip = new ZipFile(apk)) {
      return zip.stream()
          .map(ZipEntry::getName)
          .filter(name -> name.startsWith(prefix))
          .map(name -> name.substring(prefix.length()).split("/")[0])
          .distinct()
          .toArray(String[]::new);
    }
  }

  public InputStream open(String name) throws IOException {
    ZipFile zip = new ZipFile(apk);
    return new FilterInputStream(zip.getInputStream(entry(zip, name))) {
      @Override
      public void close() throws IOException {
        zip.close();
      }
    };
  }

  public AssetFileDescriptor openFd(String name) throws IOException {
    try (ZipFile zip = new ZipFile(apk)) {
      ZipEntry entry = entry(zip, name);
      if (entry.getMethod() != ZipEntry.STORED) {
        throw new FileNotFoundException(name + " is compressed, so it has no descriptor");
      }
      long offset = dataOffset(entry.getName());
      return new AssetFileDescriptor(new ParcelFileDescriptor(apk), offset, entry.getSize());
    }
  }

  private static ZipEntry entry(ZipFile zip, String name) throws FileNotFoundException {
    ZipEntry entry = zip.getEntry("assets/" + name);
    if (entry == null) {
      throw new FileNotFoundException(name);
    }
    return entry;
  }

  /** Walks the archive's local headers, since ZipFile does not tell where an entry is. */
  private long dataOffset(String path) throws IOException {
    try (RandomAccessFile file = new RandomAccessFile(apk, "r")) {
      while (true) {
        ByteBuffer header = ByteBuffer.allocate(30).order(ByteOrder.LITTLE_ENDIAN);
        file.readFully(header.array());
        byte[] name = new byte[header.getShort(26)];
        file.readFully(name);
        long data = file.getFilePointer() + header.getShort(28);
        if (path.equals(new String(name, "UTF-8"))) {
          return data;
        }
        file.seek(data + header.getInt(18));
      }
    }
  }
}
