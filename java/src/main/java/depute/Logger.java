package depute;

/**
 * Receives backends' log messages, on the thread that called the module. An exception that a logger
 * throws is printed and dropped.
 */
public interface Logger {
  enum Level {
    DEBUG,
    INFO,
    WARNING,
    ERROR
  }

  void log(Level level, String message);
}
