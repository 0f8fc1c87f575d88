package depute;

import static depute.Checks.assertIsPyTorchs;
import static depute.Checks.fails;
import static depute.Checks.image;
import static depute.Checks.throwsWith;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;

import depute.DeputeException.Status;
import java.io.File;
import java.io.FileInputStream;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.List;
import org.junit.BeforeClass;
import org.junit.Test;

public class LoadTest {
  @BeforeClass
  public static void plugins() {
    Checks.loadPlugins();
  }

  private static void check(Module loaded) throws IOException {
    try (Module module = loaded) {
      System.gc();
      assertIsPyTorchs(module.forward(image()).get(0));
    }
  }

  /** Finds an open file's descriptor, which Android exposes but the JDK does not. */
  private static int descriptorOf(File file) throws IOException {
    for (File entry : new File("/proc/self/fd").listFiles()) {
      if (entry.getCanonicalFile().equals(file.getCanonicalFile())) {
        return Integer.parseInt(entry.getName());
      }
    }
    throw new AssertionError(file + " is not open");
  }

  @Test
  public void withLimitsAndAChecksum() throws IOException {
    check(Module.load("net.pte", new Options().verify(true).limit("rank", 4)));
    Options flat = new Options().limit("rank", 3), verified = new Options().verify(true);
    fails(Status.UNSUPPORTED, "\"rank\" is 3", () -> Module.load("net.pte", flat));
    fails(Status.UNSUPPORTED, "no checksum", () -> Module.load("llm_v1.pte", verified));
  }

  @Test
  public void aDamagedFileIsRefusedByDefault() throws IOException {
    byte[] bytes = Files.readAllBytes(Paths.get("net.pte"));
    bytes[bytes.length - 1] ^= 1;
    Files.write(Paths.get("damaged.pte"), bytes);
    fails(Status.INVALID_FILE, "checksum", () -> Module.load("damaged.pte"));
    check(Module.load("damaged.pte", new Options().verify(false)));
  }

  @Test
  public void fromAnArchive() throws IOException {
    Module module;
    try (FileInputStream open = new FileInputStream("archive.bin")) {
      int fd = descriptorOf(new File("archive.bin"));
      fails(Status.IO_FAILED, "not inside", () -> Module.load(fd, 4100, 1 << 30));
      module = Module.load(fd, 4100, open.available() - 4200);
    }
    check(module);
    fails(Status.IO_FAILED, "descriptor -1", () -> Module.load(-1, 0, -1));
  }

  @Test
  public void fromABufferThatNothingElseHolds() throws IOException {
    byte[] bytes = Files.readAllBytes(Paths.get("net.pte"));
    ByteBuffer buffer = ByteBuffer.allocateDirect(64 + bytes.length);
    buffer.position(64);
    buffer.put(bytes).position(64);
    Module module = Module.load(buffer);
    buffer = null;
    check(module);
    throwsWith(IllegalArgumentException.class, "direct", () -> Module.load(ByteBuffer.wrap(bytes)));
  }

  @Test
  public void withWeightsApart() throws IOException {
    check(Module.load("apart.pte", new Options().weights("apart.ptd").threads(2)));
  }

  @Test
  public void failuresKeepTheirMessages() {
    fails(Status.IO_FAILED, "absent-\uD83D\uDC08.pte", () -> Module.load("absent-\uD83D\uDC08.pte"));
    fails(Status.INVALID_FILE, "", () -> Module.load("image.bin"));
    fails(Status.UNAVAILABLE, "absent.so", () -> Module.loadPlugin("absent.so"));
    Options options = new Options().option("xnnpack", "speed", "11");
    fails(Status.INVALID_ARGUMENT, "no option \"speed\"", () -> Module.load("net.pte", options));
    throwsWith(IllegalArgumentException.class, "NUL", () -> Module.load("net.pte\0"));
  }

  @Test
  public void optionsAndLogsReachABackend() {
    List<String> lines = new ArrayList<>();
    Options options = new Options().threads(3).option("probe", "gain", "2");
    options.logger((level, message) -> {
      lines.add(level + " " + message);
      throw new IllegalStateException("a logger's failure, which is only printed");
    });
    try (Module module = Module.load("probe.pte", options)) {
      float[] scaled = module.forward(Tensor.of(new float[] {1, 2, 3, 4}, 4)).get(0).toFloatArray();
      assertArrayEquals(new float[] {2, 8, 18, 32}, scaled, 0);
    }
    assertEquals("WARNING open with 3 threads", lines.get(0));
    assertEquals("INFO close", lines.get(lines.size() - 1));
  }

  @Test
  public void metadata() {
    try (Module module = Module.load("net.pte")) {
      assertEquals("[forward[input FLOAT32[4, 3, 8, 8]] -> [FLOAT32[4, 5]]]",
          module.getMethods().toString());
      long[] least = module.method("forward").getInputs().get(0).getMinShape();
      assertArrayEquals(new long[] {2, 3, 8, 8}, least);
      assertEquals(0, module.getAlternative());
    }
  }
}
