package depute.example;

import android.app.Activity;
import android.os.Bundle;
import android.view.View;
import android.widget.Button;
import android.widget.ScrollView;
import android.widget.TextView;
import depute.Pipeline;
import java.io.IOException;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;

/** Text above a button, with one thread for the model's work. */
abstract class Screen extends Activity {
  interface Work {
    void run() throws IOException;
  }

  final AssetModels models = new AssetModels(this);
  /** Long work checks this, so that it ends soon after the screen. */
  volatile boolean closed;

  private final ExecutorService worker = Executors.newSingleThreadExecutor();
  // Only the worker uses this.
  private Pipeline pipeline;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.screen);
  }

  @Override
  protected void onDestroy() {
    closed = true;
    worker.execute(() -> {
      if (pipeline != null) {
        pipeline.close();
      }
    });
    worker.shutdown();
    super.onDestroy();
  }

  <T extends View> T view(Class<T> type, int id) {
    return type.cast(findViewById(id));
  }

  void setButton(int label, Runnable onClick) {
    Button button = view(Button.class, R.id.action);
    button.setText(label);
    button.setOnClickListener(view -> onClick.run());
  }

  /** Runs the work off the main thread, with the button disabled, and shows any failure. */
  void start(Work work) {
    View button = findViewById(R.id.action);
    button.setEnabled(false);
    worker.execute(() -> {
      try {
        work.run();
      } catch (IOException | RuntimeException | UnsatisfiedLinkError failure) {
        print(failure + "\n");
      }
      runOnUiThread(() -> button.setEnabled(true));
    });
  }

  /** Loads the screen's one model on first use. Call it from the work of {@link #start}. */
  Pipeline pipeline(String name) throws IOException {
    if (pipeline == null) {
      pipeline = models.pipeline(name);
    }
    return pipeline;
  }

  /** Appends to the text. Any thread may call it. */
  void print(String text) {
    runOnUiThread(() -> {
      view(TextView.class, R.id.output).append(text);
      ScrollView scroll = view(ScrollView.class, R.id.scroll);
      scroll.post(() -> scroll.smoothScrollTo(0, scroll.getChildAt(0).getHeight()));
    });
  }
}
