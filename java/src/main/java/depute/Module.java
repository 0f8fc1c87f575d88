package depute;

import depute.DeputeException.Status;
import java.nio.ByteBuffer;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.locks.ReentrantLock;

/**
 * A loaded .pte file. Threads may share a module, and their calls are serialized. Only {@link
 * #close} frees a module's memory; the garbage collector does not.
 */
public final class Module implements AutoCloseable {
  /** Why {@link #generate} ended. */
  public enum Finish {
    STOP_TOKEN,
    CONTEXT_FULL,
    LISTENER
  }

  private static final long STOPPED = -1;
  private static final AtomicLong CREATED = new AtomicLong();

  private final long serial = CREATED.getAndIncrement();
  private final Map<String, MethodInfo> methods = new LinkedHashMap<>();
  private final List<String> skipped = new ArrayList<>();
  // Calls hold `callLock`. `cancel` must not block, so it takes `handleLock`. `close` takes both.
  private final ReentrantLock callLock = new ReentrantLock();
  private final Object handleLock = new Object();
  private long handle;
  private volatile boolean cancelled;
  // Keeps the buffer that the module was loaded from alive.
  private ByteBuffer source;

  private Module(ByteBuffer source, Integer fd, long offset, long length, String path,
      Options options) {
    boolean setsCache = options.cacheFolder != null;
    List<String> texts =
        new ArrayList<>(Arrays.asList(path, options.weights, setsCache ? options.cacheFolder : ""));
    texts.addAll(options.backendOptions);
    this.source = source;
    handle = Native.load(source == null ? 0 : Native.address(source), fd != null,
        fd == null ? -1 : fd, offset, length, Native.encode(texts.toArray(new String[0])),
        options.backendOptions.size() / 3, setsCache, options.threads, options.limits,
        options.verify, options.skipChecksum,
        options.logger == null ? null : new Native.LogBridge(options.logger));
    try {
      byte[] why;
      while ((why = Native.whySkipped(handle, skipped.size())) != null) {
        skipped.add(Native.decode(why));
      }
      byte[] name;
      for (int i = 0; (name = Native.methodName(handle, i)) != null; i++) {
        methods.put(Native.decode(name), new MethodInfo(handle, i, Native.decode(name)));
      }
    } catch (RuntimeException | Error failure) {
      close();
      throw failure;
    }
  }

  /** Loads the file at a path. */
  public static Module load(String path, Options options) {
    return new Module(null, null, 0, 0, path, options);
  }

  public static Module load(String path) {
    return load(path, new Options());
  }

  /**
   * Loads part of an open file, such as an asset in an APK. A length of -1 reads to the end. The
   * descriptor may be closed afterwards.
   */
  public static Module load(int fd, long offset, long length, Options options) {
    return new Module(null, fd, offset, length, "", options);
  }

  public static Module load(int fd, long offset, long length) {
    return load(fd, offset, length, new Options());
  }

  /** Loads a direct buffer's remaining bytes in place. Do not change them until after closing. */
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

  /** Loads a shared library of backends or kernels, for the modules that are loaded afterwards. */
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

  /**
   * A file may hold several versions of a model, for different backends. Returns the index of the
   * version that was loaded.
   */
  public int getAlternative() {
    return skipped.size();
  }

  /** Says why each version of the model before {@link #getAlternative} cannot run here. */
  public List<String> getSkipped() {
    return Collections.unmodifiableList(skipped);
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

  /** Like {@link #run}, but writes into tensors that have the results' dtypes and shapes. */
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
    // Native code sees only addresses, so `owners` keeps the buffers alive. An output may be a view
    // of an input, so the inputs too must stay alive until the last output is copied.
    Object[] owners = new Object[inputs.length + 1];
    owners[inputs.length] = outputs;
    for (int i = 0; i < inputs.length; i++) {
      owners[i] = slots.put(i, inputs[i]);
    }
    lockOpenModule();
    try {
      Native.run(handle, method.index, slots.longs, inputs.length, owners);
      copyOutputs(slots, inputs.length, outputs, owners);
    } finally {
      callLock.unlock();
    }
  }

  private static void copyOutputs(Slots slots, int first, Tensor[] outputs, Object[] owners) {
    // A result may be a view of an input tensor that the caller also passed as an output tensor.
    // Copy such results aside first, before writing the outputs overwrites them.
    Tensor[] saved = new Tensor[outputs.length];
    for (int i = 0; i < outputs.length; i++) {
      DType dtype = slots.dtype(first + i);
      if (dtype != null) {
        long[] shape = slots.shape(first + i);
        outputs[i] = outputTensor(i, dtype, shape, outputs[i]);
        if (slots.overlaps(first + i, outputs[i].byteCount(), outputs)) {
          saved[i] = Tensor.allocate(dtype, shape);
          slots.copyTo(first + i, saved[i], new Object[] {owners, saved});
        }
      }
    }
    for (int i = 0; i < outputs.length; i++) {
      if (saved[i] != null) {
        outputs[i].bytes().put(saved[i].bytes());
      } else if (slots.dtype(first + i) != null) {
        slots.copyTo(first + i, outputs[i], owners);
      }
    }
  }

  private static Tensor outputTensor(int index, DType dtype, long[] shape, Tensor given) {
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
   * Generates from a language model, and passes each token to the listener on this thread. The
   * prompt is the whole text so far. A prefix shared with the previous text is not run again.
   */
  public Finish generate(long[] prompt, Sampling sampling, TokenListener listener) {
    lockOpenModule();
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
      callLock.unlock();
    }
  }

  public Finish generate(long[] prompt, TokenListener listener) {
    return generate(prompt, new Sampling(), listener);
  }

  /**
   * Makes the run or generation in progress, if any, throw with the status CANCELLED. Any thread
   * may call this. Mutable buffers may be left half updated.
   */
  public void cancel() {
    synchronized (handleLock) {
      cancelled = true;
      if (handle != 0) {
        Native.cancel(handle);
      }
    }
  }

  /** Restores every mutable buffer, such as a KV cache, to its initial value. */
  public void reset() {
    lockOpenModule();
    try {
      Native.reset(handle);
    } finally {
      callLock.unlock();
    }
  }

  /** Seeds the module's random number generator. */
  public void seed(long seed) {
    lockOpenModule();
    try {
      Native.seed(handle, seed);
    } finally {
      callLock.unlock();
    }
  }

  /** Creates the native pipeline, and returns the name of its task. */
  String openPipeline() {
    return Native.decode(Native.openPipeline(handle));
  }

  boolean canChat() {
    return Native.canChat(handle);
  }

  /**
   * Runs the pipeline. {@code draft} is the draft model for speculative decoding, or {@code this}
   * if there is none.
   */
  void perform(Request request, Module draft, Result.Builder sink) {
    // Two modules may be each other's draft, so every thread locks them in the same order.
    Module older = serial < draft.serial ? this : draft, newer = older == this ? draft : this;
    older.lockOpenModule();
    try {
      if (draft != this) {
        newer.lockOpenModule();
      }
      try {
        Sampling s = request.sampling;
        Native.perform(handle, request.draft == null ? 0 : draft.handle, request.packedTexts(),
            request.pixels, request.samples, request.numbers(), request.threshold, s.temperature,
            s.topK, s.topP, s.repetitionPenalty, s.seed, s.sinks, s.ignoreStop, sink);
      } finally {
        if (draft != this) {
          newer.callLock.unlock();
        }
      }
    } finally {
      older.callLock.unlock();
    }
  }

  String moveState(boolean saves, String path, String note) {
    lockOpenModule();
    try {
      return Native.decode(Native.moveState(handle, saves, Native.encode(path, note)));
    } finally {
      callLock.unlock();
    }
  }

  /** Waits for the call in progress, and frees the module. Earlier results stay valid. */
  @Override
  public void close() {
    lock();
    try {
      long freed;
      synchronized (handleLock) {
        freed = handle;
        handle = 0;
      }
      if (freed != 0) {
        Native.free(freed);
      }
      source = null;
    } finally {
      callLock.unlock();
    }
  }

  private void lock() {
    if (callLock.isHeldByCurrentThread()) {
      throw new IllegalStateException("a module cannot be used from its own logger or listener");
    }
    callLock.lock();
  }

  private void lockOpenModule() {
    lock();
    if (handle == 0) {
      callLock.unlock();
      throw new IllegalStateException("the module is closed");
    }
  }
}
