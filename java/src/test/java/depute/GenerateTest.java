package depute;

import static depute.Checks.fails;
import static depute.Checks.throwsWith;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNotEquals;

import depute.DeputeException.Status;
import depute.Module.Finish;
import java.util.ArrayList;
import java.util.List;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;

public class GenerateTest {
  private static final long[] PROMPT = {41, 70, 77, 77, 80};
  private static final String GREEDY = "[238, 70, 238, 70, 238, 70]";

  private Module module;

  @Before
  public void load() {
    Checks.loadPlugins();
    module = Module.load("llm_v1.pte");
  }

  @After
  public void close() {
    module.close();
  }

  private String six(Sampling sampling) {
    List<Long> tokens = new ArrayList<>();
    Finish finish = module.generate(PROMPT, sampling, t -> tokens.add(t) && tokens.size() < 6);
    assertEquals(Finish.LISTENER, finish);
    return tokens.toString();
  }

  @Test
  public void greedyTokensWhateverCameBefore() {
    assertEquals(GREEDY, six(new Sampling()));
    assertEquals(GREEDY, six(new Sampling()));
    module.reset();
    assertEquals(GREEDY, six(new Sampling()));
    module.forward(Tensor.of(new long[] {9, 9, 9, 9}, 1, 4), Tensor.of(new long[] {0, 1, 2, 3}, 4));
    assertEquals(GREEDY, six(new Sampling()));
  }

  @Test
  public void sampling() {
    Sampling hot = new Sampling().temperature(5).ignoreStop(true).seed(1);
    String first = six(hot);
    assertEquals(first, six(hot));
    assertNotEquals(first, six(hot.seed(2)));
    assertEquals(GREEDY, six(hot.topK(1)));
    assertEquals(GREEDY, six(hot.topK(0).topP(1e-9)));
    assertNotEquals(GREEDY, six(new Sampling().ignoreStop(true).repetitionPenalty(100)));
  }

  @Test
  public void aFullContextEndsItUnlessThereAreSinks() {
    long context = module.run("get_max_context_len").get(0).longs().get();
    Sampling endless = new Sampling().ignoreStop(true);
    assertEquals(Finish.CONTEXT_FULL, module.generate(PROMPT, endless, token -> true));
    int[] count = {0};
    assertEquals(
        Finish.LISTENER, module.generate(PROMPT, endless.sinks(2), t -> ++count[0] < 2 * context));
  }

  @Test
  public void aListenerMayCancelButNotClose() {
    fails(Status.CANCELLED, "cancelled", () -> module.generate(PROMPT, token -> {
      module.cancel();
      return true;
    }));
    throwsWith(IllegalStateException.class, "listener", () -> module.generate(PROMPT, token -> {
      module.close();
      return true;
    }));
    assertEquals(GREEDY, six(new Sampling()));
  }

  @Test
  public void wrongPromptsAndFiles() {
    fails(Status.INVALID_ARGUMENT, "empty", () -> module.generate(new long[0], token -> true));
    fails(Status.INVALID_ARGUMENT, "token -4", () -> module.generate(new long[] {-4}, t -> true));
    try (Module other = Module.load("net.pte")) {
      fails(Status.INVALID_FILE, "no language model", () -> other.generate(PROMPT, token -> true));
    }
  }
}
