// Errors without exceptions or allocation: a returned Status, with text in a fixed-size Message.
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

// One part of a message: text, a number, a dtype, or sizes, which print as [2, 3].
class MessagePart {
 public:
  MessagePart(std::string_view text) : kind_(kText), list_{text.data(), text.size()} {}
  MessagePart(const char* text) : MessagePart(std::string_view(text ? text : "")) {}
  MessagePart(DType dtype) : MessagePart(dtype_name(dtype)) {}
  MessagePart(Sizes sizes) : kind_(kSizes), list_{sizes.data(), sizes.size()} {}
  MessagePart(double real) : kind_(kReal), real_(real) {}
  MessagePart(Scalar scalar)
      : MessagePart(scalar.is_real() ? MessagePart(scalar.real) : MessagePart(scalar.integer)) {}
  template <class T, class = std::enable_if_t<std::is_integral_v<T>>>
  MessagePart(T integer) : kind_(kInteger), integer_(static_cast<int64_t>(integer)) {}

 private:
  friend class Message;
  enum { kText, kSizes, kReal, kInteger } kind_;
  struct List {
    const void* data;
    size_t size;
  };
  // Each error site builds its parts inline, so a union keeps a microcontroller's code small.
  union {
    List list_;
    int64_t integer_;
    double real_;
  };
};

using MessageParts = std::initializer_list<MessagePart>;

// The text of an error. Whatever does not fit in the buffer is dropped.
class Message {
 public:
  const char* text() const { return text_; }
  bool empty() const { return length_ == 0; }
  void clear() { text_[length_ = 0] = 0, from_backend = false; }
  void append(MessageParts parts);
  void prepend(MessageParts parts);
  Status fail(depute_status code, MessageParts why);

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
