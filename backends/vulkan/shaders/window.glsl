// The geometry of a convolution or a pool, in three dims: depth, height and width.

OPTION(4, TRANSPOSED);
OPTION(5, KERNEL_DEPTH);
OPTION(6, KERNEL_HEIGHT);
OPTION(7, KERNEL_WIDTH);
const int TAPS = KERNEL_DEPTH * KERNEL_HEIGHT * KERNEL_WIDTH;

#define INPUT_SIZES OWN3(12)
#define INPUT_STRIDES OWN3(15)
#define RESULT_SIZES OWN3(18)
#define STEP OWN3(21)
#define PADDING OWN3(24)
#define DILATION OWN3(27)
#define CHANNEL_STRIDE OWN(30)

ivec3 coordinates(uint index, uint height, uint width) {
  return ivec3(index / width / height, index / width % height, index % width);
}

ivec3 pixel_at(uint index) { return coordinates(index, RESULT_SIZES.y, RESULT_SIZES.z); }
int volume(ivec3 sizes) { return sizes.x * sizes.y * sizes.z; }

int pixel_offset(ivec3 at) {
  at *= INPUT_STRIDES;
  return at.x + at.y + at.z;
}

// Which of the input's pixels a tap of the kernel reads for a pixel of the result, if any.
bool source(ivec3 pixel, uint tap, out ivec3 at) {
  ivec3 reach = coordinates(tap, max(KERNEL_HEIGHT, 1), max(KERNEL_WIDTH, 1)) * DILATION - PADDING;
  at = TRANSPOSED != 0 ? max(pixel - reach, 0) / STEP : pixel * STEP + reach;
  return all(lessThan(uvec3(at), uvec3(INPUT_SIZES))) &&
         (TRANSPOSED == 0 || at * STEP == pixel - reach);
}

// Term `k` of the sum for a pixel, which runs over channels and then taps.
float window_term(int slot, int base, ivec3 pixel, uint k) {
  ivec3 at;
  if (!source(pixel, k % max(TAPS, 1), at)) return 0;
  return load_real(slot, base + int(k / max(TAPS, 1)) * CHANNEL_STRIDE + pixel_offset(at));
}
