import depute.DType;
import depute.Module;
import depute.Tensor;
import java.awt.Color;
import java.awt.Image;
import java.awt.image.BufferedImage;
import java.io.File;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Locale;
import javax.imageio.ImageIO;

/** Usage: Classify resnet50.pte PHOTOGRAPH labels.txt, with a PNG or JPEG file that has no EXIF. */
public final class Classify {
  private static final int SIDE = 224;
  private static final float[] MEAN = {0.485f, 0.456f, 0.406f};
  private static final float[] DEVIATION = {0.229f, 0.224f, 0.225f};

  public static void main(String[] words) {
    try (Module module = Module.load(words[0])) {
      float[] logits = module.forward(read(words[1])).get(0).toFloatArray();
      int best = 0;
      for (int i = 1; i < logits.length; i++) {
        best = logits[i] > logits[best] ? i : best;
      }
      String label = labels(words[2], logits.length)[best];
      System.out.printf(Locale.ROOT, "%d %.5f %s%n", best, logits[best], label);
    } catch (IOException error) {
      System.err.println(error);
      System.exit(1);
    }
  }

  private static String[] labels(String path, int count) throws IOException {
    String text = String.join("\n", Files.readAllLines(Paths.get(path)));
    String[] labels = text.replace("\uFEFF", "").trim().split("\\s*\n\\s*");
    if (labels.length != count) {
      throw new IOException(path + " needs " + count + " lines, not " + labels.length);
    }
    return labels;
  }

  /** Decodes to RGB on white. EXIF data is refused, because ImageIO ignores its rotation. */
  private static BufferedImage decode(String path) throws IOException {
    String bytes = new String(Files.readAllBytes(Paths.get(path)), StandardCharsets.ISO_8859_1);
    BufferedImage stored = ImageIO.read(new File(path));
    if (stored == null || bytes.contains("Exif\0\0") || bytes.contains("eXIf")) {
      throw new IOException(path + " must be a PNG or JPEG file, upright and with no EXIF data");
    }
    BufferedImage image =
        new BufferedImage(stored.getWidth(), stored.getHeight(), BufferedImage.TYPE_INT_RGB);
    image.getGraphics().drawImage(stored, 0, 0, Color.WHITE, null);
    return image;
  }

  /** Returns the image's central square, scaled and normalized. */
  private static Tensor read(String path) throws IOException {
    BufferedImage whole = decode(path);
    int side = Math.min(whole.getWidth(), whole.getHeight());
    Image middle = whole
        .getSubimage((whole.getWidth() - side) / 2, (whole.getHeight() - side) / 2, side, side)
        .getScaledInstance(SIDE, SIDE, Image.SCALE_AREA_AVERAGING);
    BufferedImage scaled = new BufferedImage(SIDE, SIDE, BufferedImage.TYPE_INT_RGB);
    scaled.getGraphics().drawImage(middle, 0, 0, null);

    Tensor image = Tensor.allocate(DType.FLOAT32, 1, 3, SIDE, SIDE);
    FloatBuffer values = image.floats();
    int[] pixels = scaled.getRGB(0, 0, SIDE, SIDE, null, 0, SIDE);
    for (int channel = 0; channel < 3; channel++) {
      for (int pixel : pixels) {
        float value = (pixel >> (16 - 8 * channel) & 255) / 255f;
        values.put((value - MEAN[channel]) / DEVIATION[channel]);
      }
    }
    return image;
  }
}
