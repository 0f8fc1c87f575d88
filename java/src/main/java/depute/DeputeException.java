package depute;

/** A failure in the runtime or a backend, with its message. */
public final class DeputeException extends RuntimeException {
  private static final long serialVersionUID = 1;

  /** The kinds of failure, in the order of the C API's status codes. */
  public enum Status {
    INVALID_FILE,
    INVALID_ARGUMENT,
    UNSUPPORTED,
    UNAVAILABLE,
    OUT_OF_MEMORY,
    BACKEND_FAILED,
    IO_FAILED,
    CANCELLED;

    static Status of(int code) {
      return code >= 1 && code <= values().length ? values()[code - 1] : BACKEND_FAILED;
    }
  }

  private final Status status;

  DeputeException(Status status, String message) {
    super(message);
    this.status = status;
  }

  public Status getStatus() {
    return status;
  }
}
