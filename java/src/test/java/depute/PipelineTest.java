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
  public void holdsAReplyToASchemaAGrammarAStopStringOrAHook() {
    try (Pipeline pipeline = Pipeline.load("llm_v2.pte")) {
      assertTrue(pipeline.canChat());
      Result choice = pipeline.run(Request.text("Hi").jsonSchema("{\"const\": 42}"));
      assertEquals("42", choice.text);
      assertEquals(Result.Ending.STOP, choice.ending);
      Request fixed = Request.text("Hi").grammar("start: \"one two three\"");
      assertEquals("one ", pipeline.run(fixed.stop("three", "tw")).text);
      List<Integer> lengths = new ArrayList<>();
      Request chat = Request.chat("[{\"role\": \"user\", \"content\": \"Hi\"}]").maxTokens(1);
      chat.adjustLogits((text, logits) -> {
        lengths.add(text.length);
        logits[66] = 1e6f;
      });
      assertEquals("a", pipeline.run(chat).text);
      assertEquals(Result.Ending.LENGTH, pipeline.run(chat.tools("[1]").variables("{\"mood\": \"ok\"}")).ending);
      assertEquals("[1]ok".length(), lengths.get(1) - lengths.get(0));
      chat.adjustLogits((text, logits) -> {
        throw new ArithmeticException();
      });
      assertThrows(ArithmeticException.class, () -> pipeline.run(chat));
    }
  }

  @Test
  public void guessesAheadAndRestoresItsState() {
    try (Pipeline first = Pipeline.load("llm_v2.pte"); Pipeline second = Pipeline.load("llm_v2.pte")) {
      Request request = Request.text("Hello, hello, hello").maxTokens(20);
      String expected = first.run(request).text;
      first.saveState("hello.state", "a note");
      assertEquals("a note", second.restoreState("hello.state"));
      assertEquals(expected, second.run(request.promptLookup().draft(first)).text);
      Checks.throwsWith(DeputeException.class, "its own draft", () -> first.run(request));
    }
  }

  @Test
  public void refusesAFileWithNoTask() {
    String why = assertThrows(DeputeException.class, () -> Pipeline.load("net.pte")).getMessage();
    assertTrue(why, why.contains("holds no task"));
  }
}
