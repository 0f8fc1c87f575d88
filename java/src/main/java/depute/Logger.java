package depute;

/** Receives backends' messages, on the thread that loads or runs. What it throws is printed. */
public interface Logger {
  enum Level {
    DEBUG,
    INFO,
    WARNING,
    ERROR
  }

  void log(Level level, String message);
}
