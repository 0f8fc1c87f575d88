package depute;

/** The type of a tensor's elements. */
public enum DType {
  UINT8(0, 1),
  INT8(1, 1),
  INT16(2, 2),
  INT32(3, 4),
  INT64(4, 8),
  FLOAT16(5, 2),
  FLOAT32(6, 4),
  FLOAT64(7, 8),
  COMPLEX64(9, 8),
  BOOL(11, 1),
  BFLOAT16(15, 2),
  UINT16(27, 2);

  private static final DType[] ALL = values();

  final int code;
  private final int size;

  DType(int code, int size) {
    this.code = code;
    this.size = size;
  }

  /** Returns the size of one element, in bytes. */
  public int getSize() {
    return size;
  }

  static DType of(long code) {
    for (DType dtype : ALL) {
      if (dtype.code == code) {
        return dtype;
      }
    }
    throw new DeputeException(DeputeException.Status.UNSUPPORTED,
        "this jar does not know the dtype " + code + "; use the one of libdepute's version");
  }
}
