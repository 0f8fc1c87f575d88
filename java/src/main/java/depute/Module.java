package depute;

import depute.DeputeException.Status;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.locks.ReentrantLock;

/**
 * A loaded .pte file. Threads may share one, and their calls take turns. Only {@link #close} frees
 * its memory; the garbage collector does not.
 */
public final class Module implements AutoCloseable {
  /** Why {@link #generate} ended. */
  public enum Finish {
    STOP_TOKEN,
    CONTEXT_FULL,
    LISTENER
  }

  private static final long STOPPED = -1;

  private final Map<String, MethodInfo> methods = new LinkedHashMap<>();
  private final int alternative;
  // A call holds `turn`. `cancel` cannot wait for that, so it holds `alive`. Closing takes both.
  private final ReentrantLock turn = new ReentrantLock();
  private final Object alive = new Object();
  private long handle;
  private volatile boolean cancelled;
  // Keeps the memory that the module was loaded from.
  private ByteBuffer source;

  private Module(ByteBuffer source, Integer fd, long offset, long length, String path,
      Options options) {
    List<String> texts = new ArrayList<>(Arrays.asList(path, options.weights));
    texts.addAll(options.backendOptions);
    this.source = source;
    handle = Native.load(source == null ? 0 : Native.address(source), fd != null,
        fd == null ? -1 : fd, offset, length, Native.encode(texts.toArray(new String[0])),
        (texts.size() - 2) / 3, options.threads, options.limits, options.verify,
        options.skipChecksum, options.logger == null ? null : new Native.LogBridge(options.logger));
    try {
      alternative = Native.alternative(handle);
      byte[] name;
      for (int i = 0; (name = Native.methodName(handle, i)) != null; i++) {
        methods.put(Native.decode(name), new MethodInfo(handle, i, Native.decode(name)));
      }
    } catch (RuntimeException | Error failure) {
      close();
      throw failure;
    }
  }

  /** Maps a file. */
  public static Module load(String path, Options options) {
    return new Module(null, null, 0, 0, path, options);
  }

  public static Module load(String path) {
    return load(path, new Options());
  }

  /**
   * Maps part of an open file, such as an asset in an APK. A length of -1 means the rest. The
   * descriptor may be closed afterwards.
   */
  public static Module load(int fd, long offset, long length, Options options) {
    return new Module(null, fd, offset, length, "", options);
  }

  public static Module load(int fd, long offset, long length) {
    return load(fd, offset, length, new Options());
  }

  /** Reads the remaining bytes of a direct buffer in place. They must not change until closing. */
  public static Module load(ByteBuffer buffer, Options options) {
    ByteBuffer part = buffer.slice();
    if (!part.isDirect() || part.capacity() == 0) {
      throw new IllegalArgumentException(
          "the buffer must be direct, with the file between its position and its limit");
    }
    return new Module(part, null, 0, part.capacity(), "", options);
  }

  public static Module load(ByteBuffer buffer) {
    return load(buffer, new Options());
  }

  /** Adds a backend or kernels that libdepute was built without, for modules loaded afterwards. */
  public static void loadPlugin(String library) {
    Native.loadPlugin(Native.encode(library));
  }

  public List<MethodInfo> getMethods() {
    return Collections.unmodifiableList(new ArrayList<>(methods.values()));
  }

  public MethodInfo method(String name) {
    MethodInfo method = methods.get(name);
    if (method == null) {
      throw new DeputeException(Status.INVALID_ARGUMENT,
          "there is no method \"" + name + "\". Name one of these: " + methods.keySet());
    }
    return method;
  }

  /** Which of the file's alternatives was loaded, from 0. */
  public int getAlternative() {
    return alternative;
  }

  public List<Tensor> forward(Object... inputs) {
    return run("forward", inputs);
  }

  /**
   * Runs a method on tensors, numbers, strings and nulls, and returns new tensors. A number comes
   * back as a tensor with no dimensions, a string as its UTF-8 bytes, and None as null.
   */
  public List<Tensor> run(String method, Object... inputs) {
    MethodInfo info = method(method);
    Tensor[] outputs = new Tensor[info.getOutputs().size()];
    run(info, inputs, outputs);
    return Arrays.asList(outputs);
  }

  /** The same, into tensors of the results' dtypes and shapes, so that no buffer is allocated. */
  public void runInto(List<Tensor> outputs, String method, Object... inputs) {
    MethodInfo info = method(method);
    Tensor[] given = outputs.toArray(new Tensor[0]);
    if (given.length != info.getOutputs().size()) {
      throw new IllegalArgumentException("got " + given.length + " outputs for " + info);
    }
    for (int i = 0; i < given.length; i++) {
      if ((given[i] == null ? null : given[i].getDtype()) != info.getOutputs().get(i).getDtype()) {
        throw new IllegalArgumentException("got " + given[i] + " as output " + i + " of " + info);
      }
    }
    run(info, inputs, given);
  }

  private void run(MethodInfo method, Object[] inputs, Tensor[] outputs) {
    Slots slots = new Slots(inputs.length + outputs.length);
    // Native code knows only addresses. An output may be a view of an input, so all these must
    // outlive the last copy.
    Object[] owners = new Object[inputs.length + 1];
    owners[inputs.length] = outputs;
    for (int i = 0; i < inputs.length; i++) {
      owners[i] = slots.put(i, inputs[i]);
    }
    takeTurn();
    try {
      Native.run(handle, method.index, slots.longs, inputs.length, owners);
      for (int i = 0; i < outputs.length; i++) {
        int slot = inputs.length + i;
        DType dtype = slots.dtype(slot);
        if (dtype != null) {
          outputs[i] = roomFor(i, dtype, slots.shape(slot), outputs[i]);
          slots.copyTo(slot, outputs[i], owners);
        }
      }
    } finally {
      turn.unlock();
    }
  }

  private static Tensor roomFor(int index, DType dtype, long[] shape, Tensor given) {
    if (given == null) {
      return Tensor.allocate(dtype, shape);
    }
    if (given.getDtype() != dtype || !Arrays.equals(given.sizes, shape)) {
      throw new IllegalArgumentException("output " + index + " is " + dtype
          + Arrays.toString(shape) + ", but the tensor for it is " + given);
    }
    return given;
  }

  /**
   * Generates from a language model, and gives each token to the listener on this thread. The
   * prompt is the whole text so far. As much of it as starts like the last text is not run again.
   */
  public Finish generate(long[] prompt, Sampling sampling, TokenListener listener) {
    takeTurn();
    try {
      cancelled = false;
      Native.feed(handle, prompt, sampling.temperature, sampling.topK, sampling.topP,
          sampling.repetitionPenalty, sampling.seed, sampling.sinks, sampling.ignoreStop);
      while (!cancelled) {
        long token = Native.next(handle);
        if (token < 0) {
          return token == STOPPED ? Finish.STOP_TOKEN : Finish.CONTEXT_FULL;
        }
        if (!listener.onToken(token)) {
          return Finish.LISTENER;
        }
      }
      throw new DeputeException(Status.CANCELLED, "generating was cancelled");
    } finally {
      turn.unlock();
    }
  }

  public Finish generate(long[] prompt, TokenListener listener) {
    return generate(prompt, new Sampling(), listener);
  }

  /**
   * From any thread: makes the run or generation in progress, if there is one, throw with the
   * status CANCELLED. Mutable buffers may be left half updated.
   */
  public void cancel() {
    synchronized (alive) {
      cancelled = true;
      if (handle != 0) {
        Native.cancel(handle);
      }
    }
  }

  /** Gives every mutable buffer its initial value again. */
  public void reset() {
    takeTurn();
    try {
      Native.reset(handle);
    } finally {
      turn.unlock();
    }
  }

  /** Restarts the module's random numbers. */
  public void seed(long seed) {
    takeTurn();
    try {
      Native.seed(handle, seed);
    } finally {
      turn.unlock();
    }
  }

  /** Waits for the call in progress, and frees the module. Its outputs stay valid. */
  @Override
  public void close() {
    lock();
    try {
      long freed;
      synchronized (alive) {
        freed = handle;
        handle = 0;
      }
      if (freed != 0) {
        Native.free(freed);
      }
      source = null;
    } finally {
      turn.unlock();
    }
  }

  private void lock() {
    if (turn.isHeldByCurrentThread()) {
      throw new IllegalStateException("a module cannot be used from its own logger or listener");
    }
    turn.lock();
  }

  private void takeTurn() {
    lock();
    if (handle == 0) {
      turn.unlock();
      throw new IllegalStateException("the module is closed");
    }
  }
}
