package android.os;

import java.io.Closeable;
import java.io.File;
import java.io.FileDescriptor;
import java.io.FileInputStream;
import java.io.IOException;
import java.lang.reflect.Field;

public class ParcelFileDescriptor implements Closeable {
  /** The number that are open, with which a test finds a leak. */
  public static int openCount;

  private final FileInputStream stream;

  public ParcelFileDescriptor(File file) throws IOException {
    stream = new FileInputStream(file);
    openCount++;
  }

  /** The JDK hides the number, so this needs {@code --add-opens java.base/java.io}. */
  public int getFd() {
    try {
      Field number = FileDescriptor.class.getDeclaredField("fd");
      number.setAccessible(true);
      return number.getInt(stream.getFD());
    } catch (ReflectiveOperationException | IOException failure) {
      throw new AssertionError(failure);
    }
  }

  @Override
  public void close() throws IOException {
    stream.close();
    openCount--;
  }
}
