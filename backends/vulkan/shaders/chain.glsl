// A chain of elementwise ops, through which every shader passes each value that it makes.
//
// The chain is a program in specialization constants, so the driver folds the loops and the switch
// away. Register 0 is the shader's value, 1 to 8 the operands, 9 to 20 constants, and the rest the
// instructions' results. depute_vulkan/chains.py writes it.
#include "operands.glsl"
// After the operands, whose helpers it uses.
#include "maths.glsl"

// The slots before the first are the shader's own.
layout(constant_id = 5) const int FIRST_SLOT = 0;
layout(constant_id = 6) const int LENGTH = 0;
layout(constant_id = 7) const int RESULT_REGISTER = 0;
#define CODE(number) layout(constant_id = 8 + number) const int C##number = 0;
CODE(0) CODE(1) CODE(2) CODE(3) CODE(4) CODE(5) CODE(6) CODE(7) CODE(8) CODE(9) CODE(10) CODE(11)
CODE(12) CODE(13) CODE(14) CODE(15) CODE(16) CODE(17) CODE(18) CODE(19) CODE(20) CODE(21) CODE(22)
CODE(23)

uvec2 apply(int op, uvec2 a, uvec2 b, uvec2 c) {
  float x = uintBitsToFloat(a.x), y = uintBitsToFloat(b.x);
  uvec2 made = uvec2(0);
  precise float real = 0;
  switch (op) {
    case 0: real = x + y; break;
    case 1: real = x - y; break;
    case 2: real = x * y; break;
    case 3: real = x / y; break;
    case 4: real = larger(x, y); break;
    case 5: real = smaller(x, y); break;
    case 6: real = power(x, y); break;
    case 7: real = angle(x, y); break;
    case 8: real = with_sign(x, y); break;
    case 9: real = floor(x); break;
    case 10: real = roundEven(x); break;
    case 11: real = root(x); break;
    case 12: real = exponential(x); break;
    case 13: real = exp_minus_1(x); break;
    case 14: real = logarithm(x); break;
    case 15: real = log_1_plus(x); break;
    case 16: real = sine(x, y); break;
    case 17: real = hyperbolic_tangent(x); break;
    case 18: real = error_function(x); break;
    case 19: real = unpackHalf2x16(half_bits(a.x)).x; break;
    case 20: real = real_of(a); break;
    case 21: made = integer_of(x); break;
    case 22: made = from_int(int(a.x)); break;
    case 23: made.x = uint(ordered(x, y) && x == y); break;
    case 24: made.x = uint(ordered(x, y) && x < y); break;
    case 25: made.x = uint(ordered(x, y) && x <= y); break;
    case 26: made.x = uint(a == b); break;
    case 27: made.x = uint(less64(a, b)); break;
    case 28: made = add64(a, b); break;
    case 29: made = add64(a, negate64(b)); break;
    case 30: made = multiply64(a, b); break;
    case 31: made = a & b; break;
    case 32: made = a | b; break;
    case 33: made = a ^ b; break;
    case 34: made = a.x != 0 ? b : c; break;
  }
  return op <= 20 ? from_real(real) : made;
}

uvec2 chain(uint index, uvec2 value) {
  int codes[24] = {C0,  C1,  C2,  C3,  C4,  C5,  C6,  C7,  C8,  C9,  C10, C11,
                   C12, C13, C14, C15, C16, C17, C18, C19, C20, C21, C22, C23};
  uvec2 registers[64];
  registers[0] = value;
  [[unroll]] for (int slot = 0; slot < 8; ++slot) {
    if (slot >= FIRST_SLOT && ((RANKS >> 4 * slot) & 15) != 0) {
      registers[1 + slot] = load(slot, address(slot, index));
    }
  }
  [[unroll]] for (int i = 0; i < 12; ++i) registers[9 + i] = uvec2(PAIR(parameters.constants, i));
  [[unroll]] for (int i = 0; i < LENGTH; ++i) {
    int code = codes[i];
    registers[21 + i] = apply(code & 63, registers[(code >> 6) & 63], registers[(code >> 12) & 63],
                              registers[(code >> 18) & 63]);
  }
  return registers[RESULT_REGISTER & 63];
}

void finish(uint index, uvec2 value) { store(result_address(index), chain(index, value)); }
