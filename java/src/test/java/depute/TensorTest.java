package depute;

import static depute.Checks.throwsWith;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;

import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import org.junit.Test;

public class TensorTest {
  private static ByteBuffer direct(int size) {
    return ByteBuffer.allocateDirect(size).order(ByteOrder.nativeOrder());
  }

  private static void refused(String text, ByteBuffer buffer, long... shape) {
    throwsWith(
        IllegalArgumentException.class, text, () -> Tensor.wrap(buffer, DType.FLOAT32, shape));
  }

  @Test
  public void sharesThePartOfTheBufferThatRemains() {
    ByteBuffer buffer = direct(16);
    buffer.position(4).limit(12);
    Tensor tensor = Tensor.wrap(buffer, DType.FLOAT32, 2);
    buffer.clear();
    buffer.putFloat(8, 7);
    assertArrayEquals(new float[] {0, 7}, tensor.toFloatArray(), 0);
    tensor.floats().put(3);
    assertEquals(3, buffer.getFloat(4), 0);
  }

  @Test
  public void refusesBuffersThatNativeCodeWouldMisread() {
    refused("direct", ByteBuffer.allocate(8), 2);
    refused("writable", direct(8).asReadOnlyBuffer(), 2);
    refused("nativeOrder", ByteBuffer.allocateDirect(8), 2);
    refused("takes 12 bytes, but the buffer has 8", direct(8), 3);
    refused("negative", direct(8), -1, -2);
    refused("2 GiB", direct(0), 1L << 32, 1L << 32);
    refused("16 sizes", direct(0), new long[17]);
  }

  @Test
  public void checksValuesAndTypes() {
    throwsWith(IllegalArgumentException.class, "3 values", () -> Tensor.of(new float[3], 2, 2));
    throwsWith(IllegalStateException.class, "INT64[1]", Tensor.of(new long[1], 1)::floats);
  }

  @Test
  public void ownsItsShape() {
    long[] shape = {2, 3};
    Tensor tensor = Tensor.allocate(DType.INT8, shape);
    shape[0] = tensor.getShape()[1] = 1000;
    assertEquals("INT8[2, 3]", tensor.toString());
  }
}
