// Memory that shows misuse even by code without sanitizers, such as a vendor's library: it ends at
// a page that cannot be touched, and lies between bytes that must not change.
#pragma once

#include <sanitizer/asan_interface.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <vector>

inline void expect(bool condition, const char* otherwise) {
  if (condition) return;
  std::fprintf(stderr, "the backend %s\n", otherwise);
  std::abort();
}

class Fenced {
 public:
  // Zeroed. `overread` more bytes may be read.
  Fenced(size_t size, size_t alignment, size_t overread) : size_(size) {
    static const size_t page = sysconf(_SC_PAGESIZE);
    for (span_ = page; span_ < kLead + size + alignment + overread;) span_ *= 2;
    if (auto& same = spare()[span_]; same.empty()) {
      start_ =
          static_cast<char*>(mmap(nullptr, span_ + page, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0));
      expect(start_ != MAP_FAILED && !mprotect(start_, span_, PROT_READ | PROT_WRITE),
             "has used up the memory");
    } else {
      start_ = same.back();
      same.pop_back();
    }
    data_ = start_ + (span_ - overread - size) / alignment * alignment;
    std::memset(data_ - kLead, kFence, kLead);
    std::memset(data_, 0, size);
    std::memset(data_ + size, kFence, tail());
    ASAN_POISON_MEMORY_REGION(start_, data_ - start_);
    ASAN_POISON_MEMORY_REGION(data_ + size + overread, tail() - overread);
  }
  Fenced(const Fenced&) = delete;

  ~Fenced() {
    static const std::vector<char> fence(2 * kLead, kFence);
    ASAN_UNPOISON_MEMORY_REGION(start_, span_);
    expect(!std::memcmp(data_ - kLead, fence.data(), kLead), "wrote before a block of memory");
    expect(!std::memcmp(data_ + size_, fence.data(), tail()), "wrote after a block of memory");
    spare()[span_].push_back(start_);
  }

  char* data() const { return data_; }
  size_t size() const { return size_; }

 private:
  static constexpr size_t kLead = 256;
  static constexpr char kFence = 0x5A;

  // Mapping is slow, so blocks are used again.
  static std::map<size_t, std::vector<char*>>& spare() {
    static auto& by_span = *new std::map<size_t, std::vector<char*>>;
    return by_span;
  }
  size_t tail() const { return start_ + span_ - data_ - size_; }

  size_t size_, span_;
  char *start_, *data_;
};
