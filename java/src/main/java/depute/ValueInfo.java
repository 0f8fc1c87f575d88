package depute;

import java.util.Arrays;

/** An input or an output, as it was exported. */
public final class ValueInfo {
  private final String name;
  private final boolean tensor;
  private final DType dtype;
  private final long[] shape;
  private final long[] minShape;

  ValueInfo(long handle, int method, boolean input, int index) {
    Slots slots = new Slots(2);
    name = Native.decode(Native.describe(handle, method, input, index, slots.longs));
    tensor = slots.isTensor(0);
    dtype = slots.dtype(0);
    shape = slots.shape(0);
    minShape = input ? slots.shape(1) : null;
  }

  /** Empty for an output, and if the file has no names. */
  public String getName() {
    return name;
  }

  /** False for a number, a string and None. */
  public boolean isTensor() {
    return tensor;
  }

  /** Null for None. */
  public DType getDtype() {
    return dtype;
  }

  /** The largest sizes. */
  public long[] getShape() {
    return shape.clone();
  }

  /** The smallest sizes of an input. Null for an output. */
  public long[] getMinShape() {
    return minShape == null ? null : minShape.clone();
  }

  @Override
  public String toString() {
    return (name + " " + dtype + Arrays.toString(shape)).trim();
  }
}
