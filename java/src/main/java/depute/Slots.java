package depute;

import java.util.Arrays;

/** A call's arguments, flattened into one array of longs so that they cross JNI together. */
final class Slots {
  static final int MAX_RANK = 16;
  // The fields of one argument's slot, and the kinds of value. native.c and backend.h must match.
  private static final int KIND = 0, DTYPE = 1, RANK = 2, VALUE = 3, SIZES = 4;
  private static final int SLOT = SIZES + MAX_RANK;
  private static final int NONE = 0, INT = 1, BOOLEAN = 2, REAL = 3, TENSOR = 4, STRING = 5;

  final long[] longs;

  Slots(int count) {
    longs = new long[count * SLOT];
  }

  /** Stores an input, and returns the object that must stay reachable while the slot is in use. */
  Object put(int index, Object value) {
    int at = index * SLOT;
    if (value instanceof Tensor) {
      Tensor tensor = (Tensor) value;
      set(at, TENSOR, tensor.address);
      longs[at + DTYPE] = tensor.getDtype().code;
      longs[at + RANK] = tensor.sizes.length;
      System.arraycopy(tensor.sizes, 0, longs, at + SIZES, tensor.sizes.length);
    } else if (value instanceof Double || value instanceof Float) {
      set(at, REAL, Double.doubleToRawLongBits(((Number) value).doubleValue()));
    } else if (value instanceof Long || value instanceof Integer) {
      set(at, INT, ((Number) value).longValue());
    } else if (value instanceof Boolean) {
      set(at, BOOLEAN, (Boolean) value ? 1 : 0);
    } else if (value instanceof String) {
      byte[] bytes = Native.encode((String) value);
      Tensor text = Tensor.allocate(DType.UINT8, bytes.length);
      text.bytes().put(bytes);
      set(at, STRING, text.address);
      return text;
    } else if (value != null) {
      throw new IllegalArgumentException("input " + index + " is a "
          + value.getClass().getSimpleName()
          + "; give a Tensor, Long, Integer, Double, Float, Boolean, String or null");
    }
    return value;
  }

  private void set(int at, int kind, long value) {
    longs[at + KIND] = kind;
    longs[at + VALUE] = value;
  }

  boolean isTensor(int index) {
    return longs[index * SLOT + KIND] == TENSOR;
  }

  /** Returns the dtype in which a slot's value is returned, or null for None. */
  DType dtype(int index) {
    switch ((int) longs[index * SLOT + KIND]) {
      case NONE:
        return null;
      case INT:
        return DType.INT64;
      case BOOLEAN:
        return DType.BOOL;
      case REAL:
        return DType.FLOAT64;
      case STRING:
        return DType.UINT8;
      default:
        return DType.of(longs[index * SLOT + DTYPE]);
    }
  }

  long[] shape(int index) {
    int at = index * SLOT;
    return Arrays.copyOfRange(longs, at + SIZES, at + SIZES + (int) longs[at + RANK]);
  }

  /** Returns whether a slot's tensor, of {@code byteCount} bytes, overlaps one of the tensors. */
  boolean overlaps(int index, long byteCount, Tensor[] tensors) {
    long start = longs[index * SLOT + VALUE];
    for (Tensor tensor : tensors) {
      if (tensor != null && start - tensor.address < tensor.byteCount()
          && tensor.address - start < byteCount) {
        return isTensor(index);
      }
    }
    return false;
  }

  /** Copies an output into a tensor of its dtype and shape. */
  void copyTo(int index, Tensor tensor, Object[] owners) {
    long kind = longs[index * SLOT + KIND], value = longs[index * SLOT + VALUE];
    if (kind == BOOLEAN) {
      tensor.bytes().put((byte) value);
    } else if (kind == INT || kind == REAL) {
      tensor.bytes().putLong(value);
    } else {
      Native.copy(value, tensor.address, tensor.byteCount(), owners);
    }
  }
}
