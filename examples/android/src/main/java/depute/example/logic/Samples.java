package depute.example.logic;

import depute.DType;
import depute.MethodInfo;
import depute.Request;
import depute.Tensor;
import depute.ValueInfo;
import java.util.ArrayList;
import java.util.List;

/** Makes up the inputs that a file is timed on. */
final class Samples {
  private Samples() {}

  /** A black photograph, a second of silence or a sentence, whichever the task takes. */
  static Request request(String task) {
    if (task.startsWith("image-") || task.equals("object-detection")) {
      return Request.image(new int[640 * 480], 640, 480);
    }
    if (task.equals("automatic-speech-recognition")) {
      return Request.audio(new float[16000], 16000, 1).maxTokens(16);
    }
    return Request.text("The quick brown fox jumps over the lazy dog.").truncate().maxTokens(16);
  }

  /** Tensors of zeros at their largest shapes, and 1 for a number. */
  static Object[] inputs(MethodInfo method) {
    List<Object> inputs = new ArrayList<>();
    for (ValueInfo input : method.getInputs()) {
      DType dtype = input.getDtype();
      inputs.add(input.isTensor() ? Tensor.allocate(dtype, input.getShape()) : scalar(dtype));
    }
    return inputs.toArray();
  }

  /** Token ids that are small enough for any vocabulary. */
  static long[] prompt(int length) {
    long[] tokens = new long[length];
    for (int i = 0; i < length; i++) {
      tokens[i] = i % 10;
    }
    return tokens;
  }

  private static Object scalar(DType dtype) {
    if (dtype == null) {
      return null;
    }
    switch (dtype) {
      case BOOL:
        return true;
      case INT64:
        return 1L;
      case FLOAT64:
        return 1.0;
      default:
        return "";
    }
  }
}
