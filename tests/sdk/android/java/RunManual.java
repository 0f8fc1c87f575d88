import android.content.Context;
import java.nio.file.Files;
import java.nio.file.Paths;
import kotlin.Unit;

/** Calls the Kotlin functions of docs/android.md, and writes a line for each to results.txt. */
public final class RunManual {
  public static void main(String[] unused) throws Exception {
    Context context = App.install();
    StringBuilder lines = new StringBuilder();
    lines.append(Block0Kt.classify(context, App.cat(context))).append('\n');
    lines.append(Block1Kt.logits(context, new float[3 * 224 * 224])[0]).append('\n');
    Block0Kt.ask(context, "What is the capital of France?", fragment -> {
      lines.append(fragment).append('|');
      return Unit.INSTANCE;
    });
    Files.writeString(Paths.get("results.txt"), lines);
  }
}
