import depute.Pipeline;
import depute.Request;
import java.io.File;
import java.nio.ByteBuffer;
import java.util.Locale;
import javax.sound.sampled.AudioFormat;
import javax.sound.sampled.AudioInputStream;
import javax.sound.sampled.AudioSystem;

/**
 * Transcribes a sound, embeds the transcript, and chats about it.
 *
 * <p>Usage: Tasks SPEECH.pte SOUND.wav EMBEDDER.pte CHAT.pte
 */
public class Tasks {
  static Request readSound(String path) throws Exception {
    try (AudioInputStream file = AudioSystem.getAudioInputStream(new File(path))) {
      int channels = file.getFormat().getChannels();
      float rate = file.getFormat().getSampleRate();
      AudioFormat floats = new AudioFormat(
          AudioFormat.Encoding.PCM_FLOAT, rate, 32, channels, 4 * channels, rate, true);
      byte[] bytes = AudioSystem.getAudioInputStream(floats, file).readAllBytes();
      float[] samples = new float[bytes.length / 4];
      ByteBuffer.wrap(bytes).asFloatBuffer().get(samples);
      return Request.audio(samples, (int) rate, channels);
    }
  }

  public static void main(String[] paths) throws Exception {
    try (Pipeline speech = Pipeline.load(paths[0]);
        Pipeline embedder = Pipeline.load(paths[2]);
        Pipeline model = Pipeline.load(paths[3])) {
      String heard = speech.run(readSound(paths[1])).text;
      System.out.println("heard:" + heard);

      float[] vector = embedder.run(Request.text(heard)).embedding;
      System.out.printf(Locale.ROOT, "embedding: %d numbers, from %.4f%n", vector.length, vector[0]);

      Request chat = Request.chat().maxTokens(24);
      for (String message : new String[] {heard, "Say that again."}) {
        String reply = model.run(chat.message("user", message)).text;
        chat.message("assistant", reply);
        System.out.println("reply: " + reply);
      }
    }
  }
}
