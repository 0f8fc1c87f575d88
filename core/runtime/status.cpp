#include "runtime/status.hpp"

#include <algorithm>
#include <cmath>

namespace depute {

void Message::write(std::string_view text) {
  for (char c : text) {
    if (length_ + 1 == sizeof(text_)) break;
    text_[length_++] = c;
  }
  text_[length_] = 0;
}

// Numbers are formatted by hand, since printf would be most of the bare-metal runtime's code size.
void Message::write_integer(int64_t integer) {
  char digits[20];
  size_t first = sizeof(digits);
  uint64_t rest = integer < 0 ? 0 - static_cast<uint64_t>(integer) : integer;
  do {
    digits[--first] = static_cast<char>('0' + rest % 10);
  } while (rest /= 10);
  if (integer < 0) write("-");
  write({digits + first, sizeof(digits) - first});
}

void Message::write_real(double real) {
  if (std::isnan(real)) return write("nan");
  if (real < 0) write("-");
  real = std::fabs(real);
  if (std::isinf(real)) return write("inf");
  int exponent = 0;
  if (real >= 1e9 || (real > 0 && real < 1e-3)) {
    for (; real >= 10; real /= 10) ++exponent;
    for (; real < 1; real *= 10) --exponent;
  }
  int64_t millionths = static_cast<int64_t>(real * 1e6 + 0.5);
  write_integer(millionths / 1000000);
  write(".");
  millionths %= 1000000;
  for (int64_t place = 100000; place == 100000 || millionths; place /= 10) {
    write_integer(millionths / place);
    millionths %= place;
  }
  if (exponent) {
    write("e");
    write_integer(exponent);
  }
}

void Message::append(MessageParts parts) {
  for (const MessagePart& part : parts) {
    switch (part.kind_) {
      case MessagePart::kText:
        write({static_cast<const char*>(part.list_.data), part.list_.size});
        break;
      case MessagePart::kInteger:
        write_integer(part.integer_);
        break;
      case MessagePart::kReal:
        write_real(part.real_);
        break;
      case MessagePart::kSizes:
        write("[");
        for (size_t i = 0; i < part.list_.size; ++i) {
          if (i) write(", ");
          write_integer(static_cast<const int64_t*>(part.list_.data)[i]);
        }
        write("]");
    }
  }
}

Status Message::fail(depute_status code, MessageParts why) {
  clear();
  append(why);
  return {code};
}

void Message::prepend(MessageParts parts) {
  const size_t old_length = length_;
  append(parts);
  std::rotate(text_, text_ + old_length, text_ + length_);
}

}  // namespace depute
