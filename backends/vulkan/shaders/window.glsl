// The geometry of a convolution or a pool, in three dims: depth, height and width.

OPTION(4, TRANSPOSED);
OPTION(5, KERNEL_DEPTH);
OPTION(6, KERNEL_HEIGHT);
OPTION(7, KERNEL_WIDTH);
const int TAPS = KERNEL_DEPTH * KERNEL_HEIGHT * KERNEL_WIDTH;

#define INPUT_SIZES PARAM3(12)
#define INPUT_STRIDES PARAM3(15)
#define RESULT_SIZES PARAM3(18)
#define STRIDE PARAM3(21)
#define PADDING PARAM3(24)
#define DILATION PARAM3(27)
#define CHANNEL_STRIDE PARAM(30)

ivec3 coordinates(uint index, uint height, uint width) {
  return ivec3(index / width / height, index / width % height, index % width);
}

ivec3 pixel_at(uint index) { return coordinates(index, RESULT_SIZES.y, RESULT_SIZES.z); }
int volume(ivec3 sizes) { return sizes.x * sizes.y * sizes.z; }

int pixel_offset(ivec3 at) {
  at *= INPUT_STRIDES;
  return at.x + at.y + at.z;
}

// Finds the input pixel that a kernel tap reads for an output pixel. Returns false in padding.
bool source(ivec3 pixel, uint tap, out ivec3 at) {
  ivec3 offset = coordinates(tap, max(KERNEL_HEIGHT, 1), max(KERNEL_WIDTH, 1)) * DILATION - PADDING;
  at = TRANSPOSED != 0 ? max(pixel - offset, 0) / STRIDE : pixel * STRIDE + offset;
  return all(lessThan(uvec3(at), uvec3(INPUT_SIZES))) &&
         (TRANSPOSED == 0 || at * STRIDE == pixel - offset);
}

// Loads element `k` of an output pixel's im2col patch, whose layout is [channel][tap].
float load_im2col(int slot, int base, ivec3 pixel, uint k) {
  ivec3 at;
  if (!source(pixel, k % max(TAPS, 1), at)) return 0;
  return load_real(slot, base + int(k / max(TAPS, 1)) * CHANNEL_STRIDE + pixel_offset(at));
}
