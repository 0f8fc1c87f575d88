#version 450
#extension GL_GOOGLE_include_directive : require
// Gather and scatter. The first INDICES operands are index tensors. A gather reads its data from
// the next operand. A scatter writes the values that the fused elementwise program, `chain`,
// computes.
#include "chain.glsl"

OPTION(0, INDICES);
OPTION(1, SCATTERS);
// Whether a negative index counts from the end.
OPTION(2, WRAPS);

// Reports an index that is out of range to the host: 1, the dim's size, and the 64-bit index.
layout(binding = 3, std430) writeonly buffer Fault { uvec4 fault; };

// Adds the offset of one index. Returns whether the index is in range.
bool follow(int slot, uint item, inout int offset) {
  if (slot >= INDICES) return true;
  int size = PARAM(2 * slot), stride = PARAM(2 * slot + 1);
  uvec2 given = load(slot, address(slot, item));
  uvec2 index = WRAPS != 0 && int(given.y) < 0 ? add64(given, uvec2(size, 0)) : given;
  offset += int(index.x) * stride;
  bool inside = index.y == 0 && index.x < size;
  if (!inside) fault = uvec4(1, size, given);
  return inside;
}

void main() {
  uint item = item_index();
  if (item >= parameters.count) return;
  int offset = 0;
  if (!follow(0, item, offset) || !follow(1, item, offset) || !follow(2, item, offset) ||
      !follow(3, item, offset)) {
    return;
  }
  if (SCATTERS != 0) {
    store(result_address(item) + offset, chain(item, uvec2(0)));
  } else {
    write_result(item, load(INDICES, address(INDICES, item) + offset));
  }
}
