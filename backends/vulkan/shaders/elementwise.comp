#version 450
#extension GL_GOOGLE_include_directive : require
// The chain alone. With its walks, it is also every copy, cast and fill.
#include "chain.glsl"

void main() {
  if (item_index() < parameters.count) finish(item_index(), uvec2(0));
}
