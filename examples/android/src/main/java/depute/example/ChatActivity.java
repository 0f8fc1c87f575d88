package depute.example;

import android.os.Bundle;
import android.view.View;
import android.widget.EditText;
import depute.example.logic.Conversation;
import java.io.IOException;

/** Holds a chat, and shows each reply as it is generated. */
public final class ChatActivity extends Screen {
  private static final int REPLY_TOKENS = 256;

  // Only the worker uses this.
  private Conversation conversation;

  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    EditText input = view(EditText.class, R.id.input);
    input.setVisibility(View.VISIBLE);
    setButton(R.string.send, () -> {
      String message = input.getText().toString();
      input.setText("");
      start(() -> send(message));
    });
  }

  private void send(String message) throws IOException {
    print("> " + message + "\n");
    if (conversation == null) {
      conversation = new Conversation(pipeline(AssetModels.CHAT), REPLY_TOKENS);
    }
    conversation.send(message, fragment -> {
      print(fragment);
      return !closed;
    });
    print("\n\n");
  }
}
