package depute;

import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import java.util.ArrayList;
import java.util.List;
import org.junit.Before;
import org.junit.Test;

public class PipelineTest {
  @Before
  public void loadPlugins() {
    Checks.loadPlugins();
  }

  @Test
  public void classifiesAPairOfTexts() {
    try (Pipeline pipeline = Pipeline.load("task_v1.pte")) {
      assertEquals("text-classification", pipeline.getTask());
      List<Result.Item> items = pipeline.run(Request.pair("a cat", "the dog").topK(2)).items;
      assertEquals(1, items.get(0).score + items.get(1).score, 1e-6);
      assertTrue(items.get(0).score >= items.get(1).score && items.get(0).label.startsWith("LABEL"));
      Request image = Request.image(new byte[3], 1, 1);
      String why = assertThrows(DeputeException.class, () -> pipeline.run(image)).getMessage();
      assertTrue(why, why.contains("takes text, but it got an image"));
    }
  }

  @Test
  public void streamsAReplyAndStopsWhenAsked() {
    try (Pipeline pipeline = Pipeline.load("llm_v1.pte")) {
      List<String> fragments = new ArrayList<>();
      Request request = Request.text("Hello").maxTokens(8).onText(fragments::add);
      assertEquals(pipeline.run(request).text, String.join("", fragments));
      assertTrue(fragments.size() > 1);
      assertEquals(fragments.get(0), pipeline.run(request.onText(fragment -> false)).text);
      request.onText(fragment -> {
        throw new ArithmeticException();
      });
      assertThrows(ArithmeticException.class, () -> pipeline.run(request));
    }
  }

  @Test
  public void refusesAFileWithNoTask() {
    String why = assertThrows(DeputeException.class, () -> Pipeline.load("net.pte")).getMessage();
    assertTrue(why, why.contains("holds no task"));
  }
}
