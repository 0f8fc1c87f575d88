package depute;

import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.io.IOException;
import java.lang.management.ManagementFactory;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Arrays;
import org.junit.function.ThrowingRunnable;

/** Helpers for the tests, which run in a folder of models that tests/sdk/test_java.py writes. */
final class Checks {
  private Checks() {}

  static void loadPlugins() {
    assertTrue(ManagementFactory.getRuntimeMXBean().getInputArguments().contains("-Xcheck:jni"));
    Module.loadPlugin(Paths.get("libdepute_xnnpack.so").toAbsolutePath().toString());
    Module.loadPlugin(Paths.get("libdepute_probe.so").toAbsolutePath().toString());
  }

  static float[] floats(String file) throws IOException {
    byte[] bytes = Files.readAllBytes(Paths.get(file));
    Tensor tensor = Tensor.allocate(DType.FLOAT32, bytes.length / 4);
    tensor.bytes().put(bytes);
    return tensor.toFloatArray();
  }

  static Tensor image() throws IOException {
    return Tensor.of(floats("image.bin"), 2, 3, 8, 8);
  }

  static void assertIsPyTorchs(Tensor logits) throws IOException {
    float[] expected = floats("logits.bin");
    float largest = 0;
    for (float value : expected) {
      largest = Math.max(largest, Math.abs(value));
    }
    assertEquals("[2, 5]", Arrays.toString(logits.getShape()));
    assertArrayEquals(expected, logits.toFloatArray(), 1e-4f * largest);
  }

  static <T extends Throwable> T throwsWith(Class<T> type, String text, ThrowingRunnable call) {
    T thrown = assertThrows(type, call);
    assertTrue(thrown.getMessage(), thrown.getMessage().contains(text));
    return thrown;
  }

  static void fails(DeputeException.Status status, String text, ThrowingRunnable call) {
    assertEquals(status, throwsWith(DeputeException.class, text, call).getStatus());
  }
}
