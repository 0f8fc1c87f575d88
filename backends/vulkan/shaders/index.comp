#version 450
#extension GL_GOOGLE_include_directive : require
// Gathers from the slot after the indices, or scatters the chain's values.
#include "chain.glsl"

OPTION(0, INDICES);
OPTION(1, SCATTERS);
// Whether a negative index counts from the end.
OPTION(2, WRAPS);

// For the host: a mark, the size of the dim, and an index that was outside it.
layout(binding = 3, std430) writeonly buffer Fault { uvec4 fault; };

void main() {
  uint item = item_index();
  if (item >= parameters.count) return;
  int offset = 0;
  bool inside = true;
  [[unroll]] for (int slot = 0; slot < 4; ++slot) {
    if (slot < INDICES) {
      int size = OWN(2 * slot), stride = OWN(2 * slot + 1);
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
    finish(item, load(INDICES, address(INDICES, item) + offset));
  }
}
