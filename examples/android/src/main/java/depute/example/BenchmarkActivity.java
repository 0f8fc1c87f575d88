package depute.example;

import android.os.Bundle;
import depute.example.logic.Benchmark;

/** Benchmarks every .pte file in the assets. */
public final class BenchmarkActivity extends Screen {
  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setButton(R.string.benchmark, () -> start(() -> {
      for (String name : models.names()) {
        if (!closed) {
          print(Benchmark.measure(models, name) + "\n\n");
        }
      }
    }));
  }
}
