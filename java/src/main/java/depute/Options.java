package depute;

import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.Objects;

/** How to load a module. Each setter returns this. */
public final class Options {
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
