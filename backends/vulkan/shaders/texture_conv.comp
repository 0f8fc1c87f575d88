#version 450
#extension GL_GOOGLE_include_directive : require
// A dense or depthwise 2-D convolution of a texture. An invocation computes four texels of one row.
#include "texels.glsl"

OPTION(2, DEPTHWISE);

layout(binding = 4) uniform sampler3D input_texture;

// The weights are [output channels / 4][tap][input channel][4], with no input channel if depthwise.
vec4 weights(int at) {
  at *= 4;
  return vec4(load_real(0, at), load_real(0, at + 1), load_real(0, at + 2), load_real(0, at + 3));
}

void main() {
  if (item_index() >= parameters.count) return;
  ivec3 first = coordinates(item_index(), RESULT_SIZES.y, (RESULT_SIZES.z + 3) / 4) * ivec3(1, 1, 4);
  int layers = DEPTHWISE != 0 ? 1 : PARAM(1);
  int first_layer = DEPTHWISE != 0 ? first.x : first.x / LAYERS * layers;
  int next = first.x % LAYERS * TAPS * layers;

  mat4 sums = mat4(0);
  for (int tap = 0; tap < TAPS; ++tap) {
    for (int layer = first_layer; layer < first_layer + layers; ++layer, ++next) {
      mat4 texels = mat4(0);
      [[unroll]] for (int i = 0; i < 4; ++i) {
        ivec3 at;
        if (source(ivec3(0, first.y, first.z + i), tap, at)) {
          texels[i] = texelFetch(input_texture, ivec3(at.zy, layer), 0);
        }
      }
      if (DEPTHWISE != 0) {
        vec4 w = weights(next);
        sums += matrixCompMult(mat4(w, w, w, w), texels);
      } else {
        int at = 4 * next;
        sums += mat4(weights(at), weights(at + 1), weights(at + 2), weights(at + 3)) * texels;
      }
    }
  }
  [[dont_unroll]] for (int x = first.z; x < min(first.z + 4, RESULT_SIZES.z); ++x) {
    write_texel(ivec3(first.xy, x), sums[0]);
    sums = mat4(sums[1], sums[2], sums[3], sums[0]);
  }
}
