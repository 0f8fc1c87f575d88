package depute;

import java.util.Arrays;

/** Describes an input or output of a method, as it was exported. */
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

  /** Returns the input's name. It is empty for an output, or if the file has no names. */
  public String getName() {
    return name;
  }

  /** Returns false for a number, a string or None. */
  public boolean isTensor() {
    return tensor;
  }

  /** Returns the dtype, or null for None. */
  public DType getDtype() {
    return dtype;
  }

  /** Returns the sizes, or their upper bounds if they are dynamic. */
  public long[] getShape() {
    return shape.clone();
  }

  /** Returns the lower bounds of an input's sizes, or null for an output. */
  public long[] getMinShape() {
    return minShape == null ? null : minShape.clone();
  }

  @Override
  public String toString() {
    return (name + " " + dtype + Arrays.toString(shape)).trim();
  }
}
