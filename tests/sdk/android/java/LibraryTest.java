import static org.junit.Assert.assertArrayEquals;
import static org.junit.Assert.assertEquals;
import static org.junit.Assert.assertFalse;
import static org.junit.Assert.assertThrows;
import static org.junit.Assert.assertTrue;

import android.content.Context;
import android.graphics.Bitmap;
import android.os.ParcelFileDescriptor;
import depute.DeputeException;
import depute.Module;
import depute.Options;
import depute.Pipeline;
import depute.Request;
import depute.Result;
import depute.Tensor;
import depute.android.Assets;
import depute.android.Bitmaps;
import java.awt.image.BufferedImage;
import java.io.File;
import java.io.FileNotFoundException;
import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.Paths;
import java.util.List;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import org.junit.After;
import org.junit.Before;
import org.junit.Test;

/** The package depute.android, on the assets that test_on_the_host.py packs. */
public class LibraryTest {
  private Context context;

  @Before
  public void install() throws IOException {
    context = App.install();
  }

  @After
  public void noDescriptorLeaks() {
    assertEquals(0, ParcelFileDescriptor.openCount);
  }

  private List<Path> cached() throws IOException {
    try (Stream<Path> paths = Files.walk(context.getCodeCacheDir().toPath())) {
      return paths.filter(Files::isRegularFile).collect(Collectors.toList());
    }
  }

  private static void assertTriples(Module loaded) {
    try (Module module = loaded) {
      Tensor result = module.forward(Tensor.of(new float[] {1, 2}, 2)).get(0);
      assertArrayEquals(new float[] {3, 6}, result.toFloatArray(), 0);
    }
  }

  @Test
  public void anAlignedAssetLoadsInPlace() throws IOException {
    assertTriples(Assets.module(context, "aligned.pte"));
    assertEquals(List.of(), cached());
  }

  @Test
  public void anyOtherAssetIsExtractedOnce() throws IOException {
    for (String name : List.of("misaligned.pte", "more/compressed.pte")) {
      assertTriples(Assets.module(context, name));
      File file = Assets.file(context, name);
      assertTrue(file.setLastModified(1000));
      assertTriples(Assets.module(context, name));
      assertEquals(1000, file.lastModified());
    }
    assertEquals(2, cached().size());
  }

  @Test
  public void theWeightsMayBeAnotherAsset() throws IOException {
    Options options = Assets.options(context).weights(Assets.file(context, "apart.ptd").getPath());
    assertTriples(Assets.module(context, "apart.pte", options));
  }

  @Test
  public void aMissingOrWrongAssetIsRefused() throws IOException {
    String why =
        assertThrows(FileNotFoundException.class, () -> Assets.module(context, "none.pte"))
            .getMessage();
    assertTrue(why, why.contains("none.pte"));
    assertThrows(DeputeException.class, () -> Assets.pipeline(context, "aligned.pte"));
    assertEquals(List.of(), cached());
  }

  @Test
  public void aBackendGetsAFolderInTheCodeCache() throws IOException {
    // With its dispatch library in sight, LiteRT is told where to keep what it compiles.
    Path npu = Files.createDirectories(Paths.get("npu").toAbsolutePath());
    Files.write(npu.resolve("libLiteRtDispatch_MediaTek.so"), new byte[0]);
    Options options = Assets.options(context).option("mediatek", "npu_libraries", npu.toString());
    assertTriples(Assets.module(context, "alternatives.pte", options));
    assertTrue(new File(context.getCodeCacheDir(), "depute/compiled/mediatek").isDirectory());
  }

  @Test
  public void aSkippedAlternativeIsExplained() throws IOException {
    Options options = Assets.options(context).option("mediatek", "platform", "mt6989");
    Module module = Assets.module(context, "alternatives.pte", options);
    assertEquals(1, module.getAlternative());
    assertEquals(1, module.getSkipped().size());
    assertTrue(module.getSkipped().get(0).contains("built for mt6991"));
    assertTriples(module);
  }

  @Test
  public void aBitmapOfAnyConfigGivesWhatPythonGets() throws IOException {
    Bitmap cat = App.cat(context);
    List<String> expected = Files.readAllLines(Paths.get("scores.txt"));
    try (Pipeline classifier = Assets.pipeline(context, "vision.pte")) {
      assertFalse(classifier.canChat());
      assertEquals(0, classifier.getAlternative());
      assertEquals(List.of(), classifier.getSkipped());
      for (Bitmap bitmap : List.of(cat, cat.copy(Bitmap.Config.HARDWARE, false), cat)) {
        List<Result.Item> items = classifier.run(Bitmaps.request(bitmap)).items;
        assertEquals(expected.size(), items.size());
        for (int i = 0; i < items.size(); i++) {
          String[] labelAndScore = expected.get(i).split(" ");
          assertEquals(labelAndScore[0], items.get(i).label);
          assertEquals(Double.parseDouble(labelAndScore[1]), items.get(i).score, 1e-6);
        }
      }
      Bitmap clear =
          new Bitmap(new BufferedImage(2, 2, BufferedImage.TYPE_INT_ARGB), Bitmap.Config.ARGB_8888);
      Request white = Request.image(new int[] {-1, -1, -1, -1}, 2, 2);
      assertEquals(
          classifier.run(white).items.get(0).score,
          classifier.run(Bitmaps.request(clear)).items.get(0).score,
          0);
    }
    assertThrows(IllegalArgumentException.class, () -> Request.image(new int[5], 2, 3));
  }
}
