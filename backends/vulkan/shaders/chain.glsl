// The chain: a fused epilogue of elementwise ops, which each shader applies to its results.
//
// The chain is a small register program in specialization constants, so the driver folds its loops
// and its switch away. Register 0 is the shader's result, 1 to 8 are the operands, 9 to 20 are
// constants, and the rest hold instructions' results. depute_vulkan/chains.py writes the program.
#include "operands.glsl"
// math.glsl uses helpers from operands.glsl, so it must come second.
#include "math.glsl"

// The chain reads the operand slots from FIRST_SLOT on. The earlier slots belong to the shader.
layout(constant_id = 5) const int FIRST_SLOT = 0;
layout(constant_id = 6) const int LENGTH = 0;
layout(constant_id = 7) const int RESULT_REGISTER = 0;
#define CODE(number) layout(constant_id = 8 + number) const int C##number = 0;
CODE(0) CODE(1) CODE(2) CODE(3) CODE(4) CODE(5) CODE(6) CODE(7) CODE(8) CODE(9) CODE(10) CODE(11)
CODE(12) CODE(13) CODE(14) CODE(15) CODE(16) CODE(17) CODE(18) CODE(19) CODE(20) CODE(21) CODE(22)
CODE(23)

uvec2 apply(int op, uvec2 a, uvec2 b, uvec2 c) {
  float x = uintBitsToFloat(a.x), y = uintBitsToFloat(b.x);
  uvec2 bits = uvec2(0);
  precise float real = 0;
  switch (op) {
    case 0: real = x + y; break;
    case 1: real = x - y; break;
    case 2: real = x * y; break;
    case 3: real = x / y; break;
    case 4: real = maximum(x, y); break;
    case 5: real = minimum(x, y); break;
    case 6: real = power(x, y); break;
    case 7: real = arctan2(x, y); break;
    case 8: real = copy_sign(x, y); break;
    case 9: real = floor(x); break;
    case 10: real = roundEven(x); break;
    case 11: real = safe_sqrt(x); break;
    case 12: real = safe_exp(x); break;
    case 13: real = exp_minus_1(x); break;
    case 14: real = safe_log(x); break;
    case 15: real = log_1_plus(x); break;
    case 16: real = sine(x, y); break;
    case 17: real = hyperbolic_tangent(x); break;
    case 18: real = error_function(x); break;
    case 19: real = unpackHalf2x16(half_bits(a.x)).x; break;
    case 20: real = real_of(a); break;
    case 21: bits = integer_of(x); break;
    case 22: bits = from_int(int(a.x)); break;
    case 23: bits.x = uint(ordered(x, y) && x == y); break;
    case 24: bits.x = uint(ordered(x, y) && x < y); break;
    case 25: bits.x = uint(ordered(x, y) && x <= y); break;
    case 26: bits.x = uint(a == b); break;
    case 27: bits.x = uint(less64(a, b)); break;
    case 28: bits = add64(a, b); break;
    case 29: bits = add64(a, negate64(b)); break;
    case 30: bits = multiply64(a, b); break;
    case 31: bits = a & b; break;
    case 32: bits = a | b; break;
    case 33: bits = a ^ b; break;
    case 34: bits = a.x != 0 ? b : c; break;
  }
  return op <= 20 ? from_real(real) : bits;
}

// Runs the chain for the output element `index`. An instruction has 6 bits each for its op and its
// three source registers.
uvec2 chain(uint index, uvec2 value) {
  int codes[24] = {C0,  C1,  C2,  C3,  C4,  C5,  C6,  C7,  C8,  C9,  C10, C11,
                   C12, C13, C14, C15, C16, C17, C18, C19, C20, C21, C22, C23};
  uvec2 registers[64];
  registers[0] = value;
#define READ(slot)                                              \
  if (slot >= FIRST_SLOT && ((RANKS >> 4 * slot) & 15) != 0) { \
    registers[1 + slot] = load(slot, address(slot, index));    \
  }
  READ(0) READ(1) READ(2) READ(3) READ(4) READ(5) READ(6) READ(7)
  [[unroll]] for (int i = 0; i < 12; ++i) registers[9 + i] = uvec2(PAIR(parameters.constants, i));
  [[unroll]] for (int i = 0; i < LENGTH; ++i) {
    int code = codes[i];
    registers[21 + i] = apply(code & 63, registers[(code >> 6) & 63], registers[(code >> 12) & 63],
                              registers[(code >> 18) & 63]);
  }
  return registers[RESULT_REGISTER & 63];
}

void write_result(uint index, uvec2 value) { store(result_address(index), chain(index, value)); }
