package depute;

import java.util.List;

/**
 * Runs a model with its pre- and post-processing, like transformers' pipeline. Threads may share a
 * pipeline, and their calls are serialized. Only {@link #close} frees its memory.
 */
public final class Pipeline implements AutoCloseable {
  private final Module module;
  private final String task;
  private final boolean canChat;

  private Pipeline(Module module) {
    this.module = module;
    try {
      task = module.openPipeline();
      canChat = module.canChat();
    } catch (RuntimeException | Error failure) {
      module.close();
      throw failure;
    }
  }

  /** Loads a file that {@code depute export hf:NAME} wrote. */
  public static Pipeline load(String path, Options options) {
    return new Pipeline(Module.load(path, options));
  }

  public static Pipeline load(String path) {
    return load(path, new Options());
  }

  /** Loads part of an open file, such as an asset in an APK. */
  public static Pipeline load(int fd, long offset, long length, Options options) {
    return new Pipeline(Module.load(fd, offset, length, options));
  }

  /** Names the task, such as "image-classification". */
  public String getTask() {
    return task;
  }

  /** Returns whether the file has a chat template, and so takes {@link Request#chat()}. */
  public boolean canChat() {
    return canChat;
  }

  /** See {@link Module#getAlternative}. */
  public int getAlternative() {
    return module.getAlternative();
  }

  /** See {@link Module#getSkipped}. */
  public List<String> getSkipped() {
    return module.getSkipped();
  }

  public Result run(Request request) {
    Result.Builder builder = new Result.Builder(request.listener, request.adjuster);
    module.perform(request, request.draft == null ? module : request.draft.module, builder);
    return builder.result;
  }

  /** Saves a language model's state for the text so far, with a note such as the chat history. */
  public void saveState(String path, String note) {
    module.moveState(true, path, note);
  }

  /**
   * Restores a state from {@link #saveState}, and returns its note. If a later prompt starts with
   * the saved text, the model does not run on that part again.
   */
  public String restoreState(String path) {
    return module.moveState(false, path, "");
  }

  @Override
  public void close() {
    module.close();
  }
}
