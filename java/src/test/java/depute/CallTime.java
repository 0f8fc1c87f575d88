package depute;

import java.util.Arrays;
import java.util.List;

/** Prints the median time of a whole call, on zeros. Usage: CallTime FILE [PLUGIN] */
public final class CallTime {
  private CallTime() {}

  public static void main(String[] words) {
    if (words.length > 1) {
      Module.loadPlugin(words[1]);
    }
    try (Module module = Module.load(words[0], new Options().threads(1))) {
      Object[] inputs = module.method("forward").getInputs().stream()
          .map(input -> Tensor.allocate(input.getDtype(), input.getShape())).toArray();
      List<Tensor> outputs = module.forward(inputs);
      report("forward", () -> module.forward(inputs));
      report("runInto", () -> module.runInto(outputs, "forward", inputs));
    }
  }

  private static void report(String name, Runnable call) {
    long[] batches = new long[301];
    for (int i = 0; i < batches.length; i++) {
      long start = System.nanoTime();
      for (int j = 0; j < 1000; j++) {
        call.run();
      }
      batches[i] = System.nanoTime() - start;
    }
    Arrays.sort(batches);
    System.out.printf("%s: %.2f us%n", name, batches[batches.length / 2] / 1e6);
  }
}
