package depute;

/** Gets backends' messages on the calling thread. Exceptions from it are printed and dropped. */
public interface Logger {
  enum Level {
    DEBUG,
    INFO,
    WARNING,
    ERROR
  }

  void log(Level level, String message);
}
