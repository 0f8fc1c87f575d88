// Writes results to a 3-D texture, which holds [N, C, H, W] as W x H x (N * ceil(C / 4)) texels.
#include "chain.glsl"
#include "window.glsl"

OPTION(0, WRITES_BUFFER);
OPTION(1, WRITES_TEXTURE);

#ifdef HALF_RESULT
layout(binding = 5, rgba16f) writeonly uniform image3D result_texture;
#else
layout(binding = 5, rgba32f) writeonly uniform image3D result_texture;
#endif

#define CHANNELS PARAM(0)
#define LAYERS ((CHANNELS + 3) / 4)

// Applies the epilogue to four channels and stores them. `at` is (layer, row, column), and each
// image of the batch has LAYERS layers.
void write_texel(ivec3 at, vec4 texel) {
  int image = at.x / LAYERS, first = at.x % LAYERS * 4;
  [[dont_unroll]] for (int channel = first; channel < first + 4; ++channel) {
    uvec2 value = uvec2(0);
    if (channel < CHANNELS) {
      uint index = ((image * CHANNELS + channel) * RESULT_SIZES.y + at.y) * RESULT_SIZES.z + at.z;
      value = chain(index, from_real(texel.x));
      if (WRITES_BUFFER != 0) store(result_address(index), value);
    }
#ifdef HALF_RESULT
    value = from_real(unpackHalf2x16(half_bits(value.x)).x);
#endif
    texel = vec4(texel.yzw, uintBitsToFloat(value.x));
  }
  if (WRITES_TEXTURE != 0) imageStore(result_texture, at.zyx, texel);
}
