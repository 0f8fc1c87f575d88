// A FlatBuffer reader for untrusted bytes. It stands alone, so plugins can use it for their blobs.
//
// Every access is bounds-checked. An access outside the buffer returns an empty value and marks the
// Buffer as damaged, so a parser can read everything and check `damaged()` once at the end. A field
// is identified by its position in its table. A union takes two positions: its tag, then its value.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <type_traits>

namespace depute::flat {

class Table;

class Buffer {
 public:
  Buffer() = default;
  Buffer(const void* data, size_t size) : data_(static_cast<const uint8_t*>(data)), size_(size) {}

  inline Table root() const;
  std::string_view identifier() const {
    return size_ < 8 ? std::string_view() : std::string_view(chars(4), 4);
  }
  bool damaged() const { return damaged_; }

 private:
  friend class Table;
  template <class T>
  friend class Vector;

  bool holds(uint64_t at, uint64_t bytes) const {
    if (at <= size_ && bytes <= size_ - at) return true;
    damaged_ = true;
    return false;
  }
  template <class T>
  T read(uint64_t at) const {
    T value{};
    if (holds(at, sizeof(T))) std::memcpy(&value, data_ + at, sizeof(T));
    return value;
  }
  uint64_t follow(uint64_t at) const { return at + read<uint32_t>(at); }
  const char* chars(uint64_t at) const { return reinterpret_cast<const char*>(data_) + at; }
  std::string_view string(uint64_t at) const {
    const uint32_t length = read<uint32_t>(at);
    if (holds(at + 4, uint64_t{length} + 1) && data_[at + 4 + length] == 0) {
      return {chars(at + 4), length};
    }
    damaged_ = true;
    return "";
  }

  const uint8_t* data_ = nullptr;
  size_t size_ = 0;
  mutable bool damaged_ = false;
};

// A vector of numbers, of Table or of std::string_view.
template <class T>
class Vector {
 public:
  Vector() = default;
  Vector(const Buffer* buffer, uint64_t at) : buffer_(buffer), first_(at + 4) {
    const uint32_t count = buffer->read<uint32_t>(at);
    if (buffer->holds(first_, uint64_t{count} * kStride)) size_ = count;
  }

  size_t size() const { return size_; }
  bool empty() const { return size_ == 0; }
  // The elements' bytes, which may be unaligned.
  const void* bytes() const { return size_ ? buffer_->chars(first_) : nullptr; }

  T operator[](uint64_t index) const {
    if (index >= size_) {
      if (buffer_) buffer_->damaged_ = true;
      return T{};
    }
    const uint64_t at = first_ + index * kStride;
    if constexpr (std::is_arithmetic_v<T>) {
      return buffer_->read<T>(at);
    } else if constexpr (std::is_same_v<T, std::string_view>) {
      return buffer_->string(buffer_->follow(at));
    } else {
      return T(buffer_, buffer_->follow(at));
    }
  }

  struct Iterator {
    const Vector* vector;
    size_t index;
    T operator*() const { return (*vector)[index]; }
    void operator++() { ++index; }
    bool operator!=(const Iterator& other) const { return index != other.index; }
  };
  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size_}; }

 private:
  static_assert(!std::is_same_v<T, bool>, "read booleans as uint8_t");
  static constexpr size_t kStride = std::is_arithmetic_v<T> ? sizeof(T) : 4;
  const Buffer* buffer_ = nullptr;
  uint64_t first_ = 0;
  uint32_t size_ = 0;
};

// An absent table converts to false, and all its fields are absent.
class Table {
 public:
  Table() = default;
  Table(const Buffer* buffer, uint64_t at)
      : buffer_(buffer), at_(at), vtable_(at - buffer->read<int32_t>(at)) {
    vtable_size_ = buffer->read<uint16_t>(vtable_);
  }

  explicit operator bool() const { return buffer_ != nullptr; }

  template <class T>
  T get(int field, T absent = T{}) const {
    static_assert(!std::is_same_v<T, bool>, "read booleans as uint8_t");
    const uint64_t at = find(field);
    return at ? buffer_->read<T>(at) : absent;
  }
  Table table(int field) const {
    const uint64_t at = find(field);
    return at ? Table(buffer_, buffer_->follow(at)) : Table();
  }
  template <class T>
  Vector<T> vector(int field) const {
    const uint64_t at = find(field);
    return at ? Vector<T>(buffer_, buffer_->follow(at)) : Vector<T>();
  }
  // The returned string is always followed by a NUL.
  std::string_view string(int field) const {
    const uint64_t at = find(field);
    return at ? buffer_->string(buffer_->follow(at)) : "";
  }

 private:
  uint64_t find(int field) const {
    const uint32_t slot = 4 + 2 * field;
    if (slot + 2 > vtable_size_) return 0;
    const uint16_t offset = buffer_->read<uint16_t>(vtable_ + slot);
    return offset ? at_ + offset : 0;
  }

  const Buffer* buffer_ = nullptr;
  uint64_t at_ = 0;
  uint64_t vtable_ = 0;
  uint16_t vtable_size_ = 0;
};

inline Table Buffer::root() const { return Table(this, follow(0)); }

}  // namespace depute::flat
