#version 450
#extension GL_GOOGLE_include_directive : require
// Runs a fused elementwise program. With strided operands, this also copies, casts and fills.
#include "chain.glsl"

void main() {
  if (item_index() < parameters.count) write_result(item_index(), uvec2(0));
}
