#version 450
#extension GL_GOOGLE_include_directive : require
// Writes the chain's values to a texture.
#include "texels.glsl"

void main() {
  if (item_index() < parameters.count) finish_texel(pixel_at(item_index()), vec4(0));
}
