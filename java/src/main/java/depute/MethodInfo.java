package depute;

import java.util.Arrays;
import java.util.Collections;
import java.util.List;

/** A method of a module. Nested inputs and outputs are flattened, in torch.export's order. */
public final class MethodInfo {
  final int index;
  private final String name;
  private final List<ValueInfo> inputs;
  private final List<ValueInfo> outputs;

  MethodInfo(long handle, int index, String name) {
    this.index = index;
    this.name = name;
    inputs = describe(handle, true);
    outputs = describe(handle, false);
  }

  private List<ValueInfo> describe(long handle, boolean input) {
    ValueInfo[] values = new ValueInfo[Native.arity(handle, index, input)];
    for (int i = 0; i < values.length; i++) {
      values[i] = new ValueInfo(handle, index, input, i);
    }
    return Collections.unmodifiableList(Arrays.asList(values));
  }

  public String getName() {
    return name;
  }

  public List<ValueInfo> getInputs() {
    return inputs;
  }

  public List<ValueInfo> getOutputs() {
    return outputs;
  }

  @Override
  public String toString() {
    return name + inputs + " -> " + outputs;
  }
}
