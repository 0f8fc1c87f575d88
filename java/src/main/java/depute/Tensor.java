package depute;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.DoubleBuffer;
import java.nio.FloatBuffer;
import java.nio.IntBuffer;
import java.nio.LongBuffer;
import java.util.Arrays;

/** A dense, row-major tensor on a direct buffer, which a module reads in place. */
public final class Tensor {
  private final ByteBuffer buffer;
  private final DType dtype;
  final long[] sizes;
  final long address;

  private Tensor(ByteBuffer buffer, DType dtype, long[] sizes) {
    this.buffer = buffer;
    this.dtype = dtype;
    this.sizes = sizes;
    address = Native.address(buffer);
  }

  /** Allocates a tensor of zeros. */
  public static Tensor allocate(DType dtype, long... shape) {
    long[] sizes = shape.clone();
    return new Tensor(ByteBuffer.allocateDirect(byteCount(dtype, sizes)), dtype, sizes);
  }

  /** Makes a tensor over the buffer's remaining bytes, without a copy. */
  public static Tensor wrap(ByteBuffer buffer, DType dtype, long... shape) {
    if (!buffer.isDirect() || buffer.isReadOnly()) {
      throw new IllegalArgumentException(
          "the buffer must be direct and writable; make it with ByteBuffer.allocateDirect");
    }
    if (dtype.getSize() > 1 && buffer.order() != ByteOrder.nativeOrder()) {
      throw new IllegalArgumentException("the buffer is " + buffer.order()
          + "; call order(ByteOrder.nativeOrder()) before filling it");
    }
    long[] sizes = shape.clone();
    ByteBuffer part = buffer.slice();
    if (part.capacity() != byteCount(dtype, sizes)) {
      throw new IllegalArgumentException(dtype + Arrays.toString(sizes) + " takes "
          + byteCount(dtype, sizes) + " bytes, but the buffer has " + part.capacity()
          + " between its position and its limit");
    }
    return new Tensor(part, dtype, sizes);
  }

  /** Makes a tensor with a copy of the values. */
  public static Tensor of(float[] values, long... shape) {
    Tensor tensor = allocateFor(values.length, DType.FLOAT32, shape);
    tensor.floats().put(values);
    return tensor;
  }

  /** Makes a tensor with a copy of the values. */
  public static Tensor of(long[] values, long... shape) {
    Tensor tensor = allocateFor(values.length, DType.INT64, shape);
    tensor.longs().put(values);
    return tensor;
  }

  private static Tensor allocateFor(int count, DType dtype, long[] shape) {
    if (byteCount(dtype, shape) / dtype.getSize() != count) {
      throw new IllegalArgumentException(
          count + " values do not fill the shape " + Arrays.toString(shape));
    }
    return allocate(dtype, shape);
  }

  private static int byteCount(DType dtype, long[] shape) {
    // A double cannot overflow here, and is exact for any count that a buffer can hold.
    double bytes = dtype.getSize();
    boolean valid = shape.length <= Slots.MAX_RANK;
    for (long size : shape) {
      valid &= size >= 0;
      bytes *= size;
    }
    if (!valid || bytes > Integer.MAX_VALUE) {
      throw new IllegalArgumentException("cannot make " + dtype + Arrays.toString(shape)
          + ": a tensor has at most 16 sizes, none negative, and under 2 GiB");
    }
    return (int) bytes;
  }

  int byteCount() {
    return buffer.capacity();
  }

  public DType getDtype() {
    return dtype;
  }

  public long[] getShape() {
    return sizes.clone();
  }

  /** Returns a new view of the tensor's memory. Like {@link #floats}, it has native byte order. */
  public ByteBuffer bytes() {
    return buffer.duplicate().order(ByteOrder.nativeOrder());
  }

  public FloatBuffer floats() {
    return bytesOf(DType.FLOAT32).asFloatBuffer();
  }

  public DoubleBuffer doubles() {
    return bytesOf(DType.FLOAT64).asDoubleBuffer();
  }

  public IntBuffer ints() {
    return bytesOf(DType.INT32).asIntBuffer();
  }

  public LongBuffer longs() {
    return bytesOf(DType.INT64).asLongBuffer();
  }

  public float[] toFloatArray() {
    FloatBuffer view = floats();
    float[] values = new float[view.remaining()];
    view.get(values);
    return values;
  }

  public long[] toLongArray() {
    LongBuffer view = longs();
    long[] values = new long[view.remaining()];
    view.get(values);
    return values;
  }

  private ByteBuffer bytesOf(DType wanted) {
    if (dtype != wanted) {
      throw new IllegalStateException("the tensor is " + this + ", not " + wanted);
    }
    return bytes();
  }

  @Override
  public String toString() {
    return dtype + Arrays.toString(sizes);
  }
}
