#version 450
#extension GL_GOOGLE_include_directive : require
// Writes the results of the fused elementwise program to a texture.
#include "texels.glsl"

void main() {
  if (item_index() < parameters.count) write_texel(pixel_at(item_index()), vec4(0));
}
