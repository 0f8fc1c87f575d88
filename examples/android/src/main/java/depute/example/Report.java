package depute.example;

import android.app.Activity;
import android.app.Instrumentation;
import android.content.Context;
import android.content.Intent;
import android.os.Bundle;
import depute.Pipeline;
import depute.android.Bitmaps;
import depute.example.logic.Benchmark;
import depute.example.logic.Conversation;
import depute.example.logic.Scene;
import java.io.IOException;

/**
 * Does all that the app does, with no one at the screen, and prints the results. Run it with {@code
 * adb shell am instrument -w depute.example/.Report}.
 */
public final class Report extends Instrumentation {
  @Override
  public void onCreate(Bundle arguments) {
    start();
  }

  @Override
  public void onStart() {
    Bundle results = new Bundle();
    try {
      results.putString(REPORT_KEY_STREAMRESULT, of(getTargetContext()));
    } catch (IOException failure) {
      throw new IllegalStateException(failure);
    }
    open(MainActivity.class);
    open(ChatActivity.class);
    open(BenchmarkActivity.class);
    open(PhotoActivity.class);
    finish(Activity.RESULT_OK, results);
  }

  private void open(Class<? extends Activity> screen) {
    startActivitySync(
        new Intent(getTargetContext(), screen).addFlags(Intent.FLAG_ACTIVITY_NEW_TASK));
  }

  /** Returns each file's benchmark, the sample photograph's labels, and two replies in a chat. */
  public static String of(Context context) throws IOException {
    AssetModels models = new AssetModels(context);
    StringBuilder report = new StringBuilder();
    // These come first, since memory that an earlier model freed would hide a later one's growth.
    for (String name : models.names()) {
      report.append(Benchmark.measure(models, name)).append('\n');
    }
    try (Pipeline vision = models.pipeline(AssetModels.VISION)) {
      report.append(Scene.describe(vision.run(Bitmaps.request(Photos.sample(context)))));
    }
    try (Pipeline model = models.pipeline(AssetModels.CHAT)) {
      Conversation chat = new Conversation(model, 24);
      for (String message : new String[] {"What is the capital of France?", "And of Italy?"}) {
        report.append("> " + message + "\n" + chat.send(message, fragment -> true) + "\n");
      }
    }
    return report.toString();
  }
}
