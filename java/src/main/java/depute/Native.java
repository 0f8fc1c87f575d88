package depute;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.ByteBuffer;

/** The functions of native.c. Use a handle from one thread at a time, and never after free. */
final class Native {
  static {
    System.loadLibrary("depute_jni");
  }

  private Native() {}

  static final class LogBridge {
    private final Logger logger;

    LogBridge(Logger logger) {
      this.logger = logger;
    }

    void log(int level, byte[] message) {
      Logger.Level[] levels = Logger.Level.values();
      logger.log(levels[Math.max(0, Math.min(level, levels.length - 1))], decode(message));
    }
  }

  static String decode(byte[] text) {
    return new String(text, UTF_8);
  }

  /** Encodes the texts in UTF-8, each followed by NUL. */
  static byte[] encode(String... texts) {
    StringBuilder packed = new StringBuilder();
    for (String text : texts) {
      if (text.indexOf(0) >= 0) {
        throw new IllegalArgumentException("a NUL character is in " + text.replace("\0", "\\0"));
      }
      packed.append(text).append('\0');
    }
    return packed.toString().getBytes(UTF_8);
  }

  static void fail(int status, byte[] message) {
    throw new DeputeException(DeputeException.Status.of(status), decode(message));
  }

  static native long load(long address, boolean byFd, int fd, long offset, long length,
      byte[] texts, int optionCount, boolean setsCache, int threads, long[] limits,
      boolean verify, boolean skipChecksum, LogBridge logger);

  static native void loadPlugin(byte[] path);

  static native void free(long handle);

  static native void cancel(long handle);

  static native void seed(long handle, long seed);

  static native byte[] whySkipped(long handle, int alternative);

  static native void reset(long handle);

  static native byte[] methodName(long handle, int method);

  static native int arity(long handle, int method, boolean ofInputs);

  static native byte[] describe(long handle, int method, boolean input, int index, long[] slots);

  static native void run(long handle, int method, long[] slots, int inputCount, Object[] owners);

  static native long address(ByteBuffer buffer);

  static native void copy(long from, long to, int size, Object[] owners);

  static native void feed(long handle, long[] prompt, double temperature, int topK, double topP,
      double penalty, long seed, int sinks, boolean ignoreStop);

  static native long next(long handle);

  static native byte[] openPipeline(long handle);

  static native boolean canChat(long handle);

  static native byte[] moveState(long handle, boolean saves, byte[] pathAndNote);

  static native void perform(long handle, long draft, byte[] texts, byte[] pixels, float[] samples,
      long[] numbers, double threshold, double temperature, int topK, double topP, double penalty,
      long seed, int sinks, boolean ignoreStop, Result.Builder sink);
}
