package depute;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** Options for loading a module. Each setter returns this object, for chaining. */
public final class Options {
  // These are in the order of the fields of the C struct depute_limits.
  private static final List<String> LIMITS =
      Arrays.asList("memory", "rank", "nesting", "methods", "inputs", "items", "iterations");

  final long[] limits = new long[LIMITS.size()];
  boolean verify;
  boolean skipChecksum;
  int threads;
  String weights = "";
  String cacheFolder;
  Logger logger;
  // Three strings for each option: the backend, the key and the value.
  final List<String> backendOptions = new ArrayList<>();

  /** Sets the number of threads. The default, 0, uses one for each fast (performance) CPU core. */
  public Options threads(int count) {
    if (count < 0) {
      throw new IllegalArgumentException("got " + count + " threads; give 0 or more");
    }
    threads = count;
    return this;
  }

  /** Sets the path of the .ptd file, if the weights were saved in a separate file. */
  public Options weights(String path) {
    weights = Objects.requireNonNull(path);
    return this;
  }

  /** Sets a limit on the resources that a model file may use, such as "memory" (in bytes). */
  public Options limit(String name, long most) {
    if (!LIMITS.contains(name) || most < 1) {
      throw new IllegalArgumentException(
          "got the limit " + name + "=" + most + "; give one of " + LIMITS + ", from 1");
    }
    limits[LIMITS.indexOf(name)] = most;
    return this;
  }

  /**
   * By default, a file's checksum is verified if it has one. True also refuses a file that has no
   * checksum, and false skips the verification.
   */
  public Options verify(boolean verify) {
    this.verify = verify;
    skipChecksum = !verify;
    return this;
  }

  /** Sets the folder in which backends may keep compiled models, or "" for none. */
  public Options cacheFolder(String path) {
    cacheFolder = Objects.requireNonNull(path);
    return this;
  }

  /** Sets the logger. By default, messages go to logcat on Android, and else to stderr. */
  public Options logger(Logger logger) {
    this.logger = logger;
    return this;
  }

  /** Adds a run-time option for one backend. */
  public Options option(String backend, String key, String value) {
    Collections.addAll(backendOptions, backend, key, value);
    return this;
  }
}
