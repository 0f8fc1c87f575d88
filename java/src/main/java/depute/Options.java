package depute;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** How to load a module. Each setter returns this. */
public final class Options {
  // In the order of depute_limits.
  private static final List<String> LIMITS =
      Arrays.asList("memory", "rank", "nesting", "methods", "inputs", "items", "iterations");

  final long[] limits = new long[LIMITS.size()];
  boolean verify;
  boolean skipChecksum;
  int threads;
  String weights = "";
  Logger logger;
  // A backend, a key and a value for each.
  final List<String> backendOptions = new ArrayList<>();

  /** 0, the default, means the fast cores. */
  public Options threads(int count) {
    if (count < 0) {
      throw new IllegalArgumentException("got " + count + " threads; give 0 or more");
    }
    threads = count;
    return this;
  }

  /** The path of the .ptd file, if the weights were saved apart. */
  public Options weights(String path) {
    weights = Objects.requireNonNull(path);
    return this;
  }

  /** Sets one of the limits on what a file may ask for, such as "memory", in bytes. */
  public Options limit(String name, long most) {
    if (!LIMITS.contains(name) || most < 1) {
      throw new IllegalArgumentException(
          "got the limit " + name + "=" + most + "; give one of " + LIMITS + ", from 1");
    }
    limits[LIMITS.indexOf(name)] = most;
    return this;
  }

  /**
   * By default, a file that has a checksum is compared with it. True also refuses a file that has
   * none, and false skips the comparison.
   */
  public Options verify(boolean verify) {
    this.verify = verify;
    skipChecksum = !verify;
    return this;
  }

  /** Without one, warnings and errors go to the process's stderr, which Android discards. */
  public Options logger(Logger logger) {
    this.logger = logger;
    return this;
  }

  /** A run-time option of one backend. */
  public Options option(String backend, String key, String value) {
    Collections.addAll(backendOptions, backend, key, value);
    return this;
  }
}
