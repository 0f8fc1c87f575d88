import depute.DType;
import depute.Module;
import depute.Tensor;
import java.awt.Image;
import java.awt.image.BufferedImage;
import java.io.File;
import java.io.IOException;
import java.nio.FloatBuffer;
import java.nio.file.Files;
import java.nio.file.Paths;
import java.util.Locale;
import javax.imageio.ImageIO;

/** Usage: Classify resnet50.pte PHOTOGRAPH labels.txt, with any PNG or JPEG file. */
public final class Classify {
  private static final int SIDE = 224;
  private static final float[] MEAN = {0.485f, 0.456f, 0.406f};
  private static final float[] DEVIATION = {0.229f, 0.224f, 0.225f};

  public static void main(String[] words) throws IOException {
    try (Module module = Module.load(words[0])) {
      float[] logits = module.forward(read(words[1])).get(0).toFloatArray();
      int best = 0;
      for (int i = 1; i < logits.length; i++) {
        best = logits[i] > logits[best] ? i : best;
      }
      String label = Files.readAllLines(Paths.get(words[2])).get(best);
      System.out.printf(Locale.ROOT, "%d %.5f %s%n", best, logits[best], label);
    }
  }

  /** The middle square, scaled and normalized. */
  private static Tensor read(String path) throws IOException {
    BufferedImage whole = ImageIO.read(new File(path));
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
