#version 450
#extension GL_GOOGLE_include_directive : require
// Gather and scatter. The first INDICES slots hold index tensors. A gather reads from the next
// slot, and a scatter writes the results of the fused elementwise program.
#include "chain.glsl"

OPTION(0, INDICES);
OPTION(1, SCATTERS);
// Whether a negative index counts from the end.
OPTION(2, WRAPS);

// Reports an index that is out of range to the host: 1, the dim's size, and the 64-bit index.
layout(binding = 3, std430) writeonly buffer Fault { uvec4 fault; };

void main() {
  uint item = item_index();
  if (item >= parameters.count) return;
  int offset = 0;
  bool inside = true;
  [[unroll]] for (int slot = 0; slot < 4; ++slot) {
    if (slot < INDICES) {
      int size = PARAM(2 * slot), stride = PARAM(2 * slot + 1);
      uvec2 given = load(slot, address(slot, item));
      uvec2 index = WRAPS != 0 && int(given.y) < 0 ? add64(given, uvec2(size, 0)) : given;
      if (index.y != 0 || index.x >= size) {
        fault = uvec4(1, size, given);
        inside = false;
      }
      offset += int(index.x) * stride;
    }
  }
  if (!inside) return;
  if (SCATTERS != 0) {
    store(result_address(item) + offset, chain(item, uvec2(0)));
  } else {
    write_result(item, load(INDICES, address(INDICES, item) + offset));
  }
}
