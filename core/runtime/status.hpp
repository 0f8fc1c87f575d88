// Failures without exceptions or allocation: a code is returned, and its text kept in a Message.
#pragma once

#include <initializer_list>
#include <string_view>
#include <type_traits>

#include "runtime/value.hpp"

namespace depute {

struct [[nodiscard]] Status {
  depute_status code = DEPUTE_OK;
  bool ok() const { return code == DEPUTE_OK; }
};

#define DEPUTE_TRY(expression)                                                  \
  do {                                                                          \
    if (::depute::Status status_ = (expression); !status_.ok()) return status_; \
  } while (0)

// One piece of a message: text, a number, a dtype, or sizes, which print as [2, 3].
class Piece {
 public:
  Piece(std::string_view text) : kind_(kText), data_(text.data()), integer_(text.size()) {}
  Piece(const char* text) : Piece(std::string_view(text ? text : "")) {}
  Piece(DType dtype) : Piece(dtype_name(dtype)) {}
  Piece(Sizes sizes) : kind_(kSizes), data_(sizes.data()), integer_(sizes.size()) {}
  Piece(double real) : kind_(kReal), real_(real) {}
  Piece(Scalar scalar)
      : kind_(scalar.is_real() ? kReal : kInteger), integer_(scalar.integer), real_(scalar.real) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  Piece(T integer) : kind_(kInteger), integer_(static_cast<int64_t>(integer)) {}

 private:
  friend class Message;
  enum { kText, kSizes, kReal, kInteger } kind_;
  const void* data_ = nullptr;
  int64_t integer_ = 0;
  double real_ = 0;
};

using Pieces = std::initializer_list<Piece>;

// Text that does not fit is cut.
class Message {
 public:
  const char* text() const { return text_; }
  bool empty() const { return length_ == 0; }
  void clear() { text_[length_ = 0] = 0, from_backend = false; }
  void append(Pieces pieces);
  void prepend(Pieces pieces);

  // Whether a backend reported this failure, rather than the runtime itself.
  bool from_backend = false;

 private:
  void write(std::string_view text);
  void write_integer(int64_t integer);
  void write_real(double real);

  char text_[1024] = {};
  size_t length_ = 0;
};

}  // namespace depute
