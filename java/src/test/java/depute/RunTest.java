package depute;

import static depute.Checks.assertIsPyTorchs;
import static depute.Checks.fails;
import static depute.Checks.image;
import static depute.Checks.throwsWith;
import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;

import depute.DeputeException.Status;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import org.junit.BeforeClass;
import org.junit.Test;

public class RunTest {
  @BeforeClass
  public static void plugins() {
    Checks.loadPlugins();
  }

  @Test
  public void outputsOutliveLaterRunsAndTheModule() throws IOException {
    Tensor logits;
    try (Module module = Module.load("net.pte")) {
      logits = module.forward(image()).get(0);
      assertEquals(3, module.forward(Tensor.allocate(DType.FLOAT32, 3, 3, 8, 8)).get(0).sizes[0]);
    }
    assertIsPyTorchs(logits);
  }

  @Test
  public void intoTheCallersTensors() throws IOException {
    try (Module module = Module.load("net.pte")) {
      Tensor logits = Tensor.allocate(DType.FLOAT32, 2, 5), image = image();
      module.runInto(Arrays.asList(logits), "forward", image);
      assertIsPyTorchs(logits);
      for (Tensor wrong : Arrays.asList(Tensor.of(new float[1], 1), Tensor.of(new long[10], 2, 5))) {
        throwsWith(IllegalArgumentException.class, wrong.toString(),
            () -> module.runInto(Arrays.asList(wrong), "forward", image));
      }
    }
  }

  @Test
  public void anInputMayReceiveAnOutput() throws IOException {
    try (Module module = Module.load("delay.pte")) {
      Tensor now = Tensor.of(new float[] {1, 2}, 2), before = Tensor.of(new float[] {10, 20}, 2);
      module.runInto(Arrays.asList(now, before), "forward", now, before);
      assertEquals(22, now.floats().get(1), 0);
      assertEquals(2, before.floats().get(1), 0);
    }
  }

  @Test
  public void wrongInputsThrowAndLeaveTheModuleWorking() throws IOException {
    try (Module module = Module.load("net.pte")) {
      Status invalid = Status.INVALID_ARGUMENT;
      fails(invalid, "float32[2, 3, 8, 9], but a tensor float32[2..4, 3, 8, 8] was expected",
          () -> module.forward(Tensor.allocate(DType.FLOAT32, 2, 3, 8, 9)));
      fails(invalid, "dtype", () -> module.forward(Tensor.allocate(DType.UINT8, 2, 3, 8, 8)));
      fails(invalid, "got 0 inputs", () -> module.forward());
      fails(invalid, "is None", () -> module.forward((Object) null));
      fails(invalid, "[forward]", () -> module.run("backward"));
      throwsWith(IllegalArgumentException.class, "float[]", () -> module.forward(new float[1]));
      assertIsPyTorchs(module.forward(image()).get(0));
    }
  }

  @Test
  public void useAfterCloseThrows() throws IOException {
    Module module = Module.load("net.pte");
    Tensor image = image();
    module.close();
    module.close();
    module.cancel();
    throwsWith(IllegalStateException.class, "closed", () -> module.forward(image));
    throwsWith(IllegalStateException.class, "closed", module::reset);
    throwsWith(IllegalStateException.class, "closed", () -> module.seed(1));
    throwsWith(IllegalStateException.class, "closed", () -> module.generate(new long[1], t -> true));
  }

  /** The model adds 1 to x in place, and gives (its runs, x * scale, x's length, None, 0.5, True). */
  @Test
  public void numbersStringsStateAndInputsInPlace() {
    try (Module module = Module.load("kinds.pte")) {
      Tensor x = Tensor.of(new float[] {1, 2, 3}, 3);
      module.forward(x, 2.5, "fast", true);
      List<Tensor> outputs = module.forward(x, 2.5f, "fast", true);
      assertArrayEquals(new float[] {3, 4, 5}, x.toFloatArray(), 0);
      assertArrayEquals(new long[] {2}, outputs.get(0).toLongArray());
      assertArrayEquals(new float[] {7.5f, 10, 12.5f}, outputs.get(1).toFloatArray(), 0);
      assertEquals(3, outputs.get(2).longs().get());
      assertNull(outputs.get(3));
      assertEquals(0.5, outputs.get(4).doubles().get(), 0);
      assertEquals(1, outputs.get(5).bytes().get());
      fails(Status.INVALID_ARGUMENT, "\"slow\"", () -> module.forward(x, 2.5, "slow", true));
      module.reset();
      assertEquals(1, module.forward(x, 2.5, "fast", true).get(0).longs().get());
      assertFalse(module.method("forward").getInputs().get(1).isTensor());
    }
  }

  @Test(timeout = 120_000)
  public void closingUnderOtherThreads() throws Exception {
    Module module = Module.load("net.pte");
    CountDownLatch runs = new CountDownLatch(200);
    ExecutorService threads = Executors.newFixedThreadPool(3);
    List<Future<?>> ends = new ArrayList<>();
    for (int i = 0; i < 3; i++) {
      ends.add(threads.submit(() -> {
        for (Tensor image = image();; runs.countDown()) {
          assertIsPyTorchs(module.forward(image).get(0));
        }
      }));
    }
    runs.await();
    module.close();
    for (Future<?> end : ends) {
      Throwable cause = assertThrows(ExecutionException.class, end::get).getCause();
      assertEquals("the module is closed", cause.getMessage());
    }
    threads.shutdown();
  }

  /** The model counts up to its input, one at a time. */
  @Test(timeout = 120_000)
  public void cancellingFromAnotherThread() throws Exception {
    try (Module module = Module.load("count.pte")) {
      Tensor forEver = Tensor.of(new long[] {Long.MAX_VALUE});
      Future<?> run = CompletableFuture.runAsync(
          () -> fails(Status.CANCELLED, "cancelled", () -> module.forward(forEver)));
      while (!run.isDone()) {
        module.cancel();
        Thread.sleep(1);
      }
      run.get();
      module.cancel();
      assertEquals(5, module.forward(Tensor.of(new long[] {5})).get(0).longs().get());
    }
  }
}
