package depute.example.logic;

import depute.DeputeException;
import depute.Pipeline;
import depute.Request;
import depute.TextListener;
import java.util.ArrayList;
import java.util.List;

/** A chat that forgets its oldest turns when they no longer fit in the model's context. */
public final class Conversation {
  private final Pipeline model;
  private final int maxTokens;
  // The user's messages and the replies, alternating.
  private List<String> history = new ArrayList<>();

  public Conversation(Pipeline model, int maxTokens) {
    if (!model.canChat()) {
      throw new IllegalArgumentException("the model has no chat template; use an instruct model");
    }
    this.model = model;
    this.maxTokens = maxTokens;
  }

  /** Streams the reply to the listener, and returns it. A failure leaves the chat as it was. */
  public String send(String message, TextListener listener) {
    List<String> turns = new ArrayList<>(history);
    turns.add(message);
    while (true) {
      try {
        String reply = model.run(request(turns).onText(listener)).text;
        turns.add(reply);
        history = turns;
        return reply;
      } catch (DeputeException refused) {
        // A prompt that is too long is an invalid argument. Any other fails again once it is alone.
        if (refused.getStatus() != DeputeException.Status.INVALID_ARGUMENT || turns.size() == 1) {
          throw refused;
        }
        turns.subList(0, 2).clear();
      }
    }
  }

  /** Counts the exchanges that the model still sees. */
  public int remembered() {
    return history.size() / 2;
  }

  private Request request(List<String> turns) {
    Request request = Request.chat().maxTokens(maxTokens);
    for (int i = 0; i < turns.size(); i++) {
      request.message(i % 2 == 0 ? "user" : "assistant", turns.get(i));
    }
    return request;
  }
}
