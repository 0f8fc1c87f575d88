package depute.example.logic;

import depute.DeputeException;
import depute.MethodInfo;
import depute.Module;
import depute.Pipeline;
import depute.Request;
import depute.Sampling;
import java.io.BufferedReader;
import java.io.FileReader;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** Times any .pte file: a language model, a whole task, or a plain model's method. */
public final class Benchmark {
  private static final int MOST_RUNS = 50;
  private static final double MOST_MS = 2000;
  // The length of a language model's prompt, and of its reply.
  private static final int TOKENS = 32;

  private final Measurement found;
  private final double mibBefore;

  private Benchmark(Measurement found) throws IOException {
    this.found = found;
    mibBefore = residentMib();
  }

  /** A file that fails gives a measurement with an error, so that the others still run. */
  public static Measurement measure(Models models, String name) {
    Measurement found = new Measurement(name);
    try {
      new Benchmark(found).run(models);
    } catch (DeputeException | IOException | IllegalArgumentException failure) {
      found.error = failure.toString();
    }
    return found;
  }

  private void run(Models models) throws IOException {
    long start = System.nanoTime();
    try (Module module = models.module(found.name)) {
      found.loadMs = msSince(start);
      found.alternative = module.getAlternative();
      if (has(module, "get_max_context_len")) {
        timeGeneration(module);
        return;
      }
      if (!has(module, "get_task")) {
        MethodInfo method =
            has(module, "forward") ? module.method("forward") : module.getMethods().get(0);
        Object[] inputs = Samples.inputs(method);
        timeRuns(() -> module.run(method.getName(), inputs));
        return;
      }
    }
    try (Pipeline pipeline = models.pipeline(found.name)) {
      Request request = Samples.request(pipeline.getTask());
      timeRuns(() -> pipeline.run(request));
    }
  }

  private void timeRuns(Runnable once) throws IOException {
    once.run();
    List<Double> times = new ArrayList<>();
    long first = System.nanoTime();
    do {
      long start = System.nanoTime();
      once.run();
      times.add(msSince(start));
    } while (times.size() < MOST_RUNS && msSince(first) < MOST_MS);
    Collections.sort(times);
    found.latencyMs = times.get(times.size() / 2);
    found.memoryMib = residentMib() - mibBefore;
  }

  private void timeGeneration(Module module) throws IOException {
    long context = module.run("get_max_context_len").get(0).longs().get(0);
    int tokens = (int) Math.min(TOKENS, context / 2);
    generate(module, tokens);
    // Without the reset, the second prompt would be found in the KV cache.
    module.reset();
    List<Double> times = generate(module, tokens);
    int later = times.size() - 1;
    found.latencyMs = times.get(0);
    found.tokensPerSecond = later == 0 ? 0 : 1000 * later / (times.get(later) - times.get(0));
    found.memoryMib = residentMib() - mibBefore;
  }

  /** Returns the time at which each token came. */
  private static List<Double> generate(Module module, int tokens) {
    List<Double> times = new ArrayList<>();
    long start = System.nanoTime();
    module.generate(Samples.prompt(tokens), new Sampling().ignoreStop(true), token -> {
      times.add(msSince(start));
      return times.size() < tokens;
    });
    return times;
  }

  private static boolean has(Module module, String name) {
    for (MethodInfo method : module.getMethods()) {
      if (method.getName().equals(name)) {
        return true;
      }
    }
    return false;
  }

  private static double msSince(long start) {
    return (System.nanoTime() - start) / 1e6;
  }

  private static double residentMib() throws IOException {
    System.gc();
    try (BufferedReader status = new BufferedReader(new FileReader("/proc/self/status"))) {
      for (String line; (line = status.readLine()) != null; ) {
        if (line.startsWith("VmRSS:")) {
          return Long.parseLong(line.replaceAll("\\D", "")) / 1024.0;
        }
      }
    }
    throw new IOException("/proc/self/status has no VmRSS");
  }
}
