import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertNull;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import android.content.Context;
import android.graphics.Bitmap;
import depute.DeputeException;
import depute.Pipeline;
import depute.Request;
import depute.Result;
import depute.android.Bitmaps;
import depute.example.AssetModels;
import depute.example.logic.Benchmark;
import depute.example.logic.Conversation;
import depute.example.logic.Measurement;
import depute.example.logic.Models;
import depute.example.logic.Scene;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import org.junit.Before;
import org.junit.Test;

/** The example's logic, on the assets that test_on_the_host.py packs. */
public class ExampleTest {
  private Models models;
  private Bitmap cat;

  @Before
  public void install() throws IOException {
    Context context = App.install();
    models = new AssetModels(context);
    cat = App.cat(context);
  }

  private Result see(String name) throws IOException {
    try (Pipeline pipeline = models.pipeline(name)) {
      return pipeline.run(Bitmaps.request(cat));
    }
  }

  @Test
  public void aClassifierLeavesThePhotographAlone() throws IOException {
    int[] pixels = {0xFF123456};
    Scene.tint(pixels, see("vision.pte"));
    assertArrayEquals(new int[] {0xFF123456}, pixels);
  }

  @Test
  public void eachSegmentHasItsShareAndItsColor() throws IOException {
    Result result = see("segmenter.pte");
    assertEquals(Files.readString(Paths.get("segments.txt")), Scene.describe(result));
    int[] pixels = new int[cat.getWidth() * cat.getHeight()];
    Arrays.fill(pixels, 0xFFFFFFFF);
    Scene.tint(pixels, result);
    assertEquals(result.items.size(), Arrays.stream(pixels).distinct().count());
    for (int i = 0; i < pixels.length; i++) {
      assertEquals(result.classes[0] == result.classes[i], pixels[0] == pixels[i]);
    }
  }

  @Test
  public void aChatStreamsItsRepliesAndKeepsItsHistory() throws IOException {
    try (Pipeline model = models.pipeline("chat.pte")) {
      Conversation chat = new Conversation(model, 3);
      List<String> fragments = new ArrayList<>();
      String first = chat.send("a", fragments::add);
      assertEquals(first, String.join("", fragments));
      String second = chat.send("b", fragment -> true);
      assertEquals(2, chat.remembered());
      Request whole = Request.chat().message("user", "a").message("assistant", first);
      assertEquals(model.run(whole.message("user", "b").maxTokens(3)).text, second);
    }
  }

  @Test
  public void aChatForgetsWhatNoLongerFits() throws IOException {
    try (Pipeline model = models.pipeline("chat.pte")) {
      Conversation chat = new Conversation(model, 3);
      for (int i = 0; i < 30; i++) {
        chat.send("message " + i, fragment -> true);
      }
      int remembered = chat.remembered();
      assertTrue(remembered + " exchanges", remembered >= 1 && remembered < 30);
      assertThrows(DeputeException.class, () -> chat.send("x".repeat(9999), fragment -> true));
      assertEquals(remembered, chat.remembered());
    }
    try (Pipeline model = models.pipeline("vision.pte")) {
      assertThrows(IllegalArgumentException.class, () -> new Conversation(model, 3));
    }
  }

  @Test
  public void everyFileIsBenchmarkedAndAFailureStopsNoOther() throws IOException {
    List<String> names = models.names();
    assertEquals(
        "aligned alternatives apart chat misaligned more/compressed segmenter text vision ",
        String.join("", names).replace(".pte", " "));
    for (String name : names) {
      Measurement found = Benchmark.measure(models, name);
      if (name.equals("apart.pte")) {
        assertTrue(found.toString(), found.toString().matches("(?s)apart.pte: failed: .*ptd.*"));
        continue;
      }
      assertNull(found.error);
      assertTrue(found.toString(), found.loadMs > 0 && found.latencyMs > 0);
      assertEquals(name.equals("chat.pte"), found.tokensPerSecond > 0);
    }
  }
}
