#include "runtime/context.hpp"

#ifdef DEPUTE_SANITIZE_ADDRESS
#include <sanitizer/asan_interface.h>
#endif

namespace depute {
namespace {

constexpr size_t kAlignment = 64;
// A block starts with a pointer to the previous block, padded to keep the rest aligned.
constexpr size_t kBlockHeader = kAlignment;
constexpr size_t kSmallBlock = 4096;

// Under AddressSanitizer each allocation is a separate block, so that overruns are detected.
#ifdef DEPUTE_SANITIZE_ADDRESS
constexpr bool kSharesBlocks = false;
void poison_margins(char* memory, size_t size, size_t capacity) {
  ASAN_POISON_MEMORY_REGION(memory - kBlockHeader + sizeof(void*), kBlockHeader - sizeof(void*));
  ASAN_POISON_MEMORY_REGION(memory + size, capacity + DEPUTE_OVERREAD - size);
}
#else
constexpr bool kSharesBlocks = true;
void poison_margins(char*, size_t, size_t) {}
#endif

}  // namespace

Context::~Context() {
  release(persistent_, {});
  release(scratch_, {});
}

Status Context::over_limit(const char* name, uint64_t limit, uint64_t amount, const char* what) {
  return unsupported("the file asks for ", amount, " ", what, " or more, but the limit \"", name,
                     "\" is ", limit, ". It may be damaged; if you trust it, raise that limit");
}

Status Context::check_memory(uint64_t bytes) {
  if (bytes <= limits.memory) return {};
  return over_limit("memory", limits.memory, bytes, "bytes");
}

Status Context::resize(Tensor& out, Sizes sizes) {
  // The byte count skips dims of size 0, so that no partial product of the sizes can overflow.
  uint64_t bytes = element_size(out.type());
  bool valid = sizes.size() == static_cast<size_t>(out.rank), empty = false;
  for (int64_t size : sizes) {
    empty |= size == 0;
    valid &= size == 0 || (size > 0 && !__builtin_mul_overflow(bytes, size, &bytes));
  }
  valid &= bytes <= INT64_MAX;
  // An empty tensor needs no memory, but kernels may loop over its nonzero dims, so limit those.
  if (valid && empty) DEPUTE_TRY(check_memory(bytes));
  if (valid && (empty || bytes <= out.capacity) && (out.dynamic || sizes == out.shape())) {
    for (size_t i = 0; i < sizes.size(); ++i) const_cast<int64_t*>(out.sizes)[i] = sizes[i];
    return {};
  }
  if (!valid || !out.dynamic) {
    return invalid("the result has the sizes ", sizes, ", but the file plans for ", out.shape());
  }
  return invalid("the result has the sizes ", sizes, ", but the file plans for at most ",
                 out.capacity / element_size(out.type()), " elements; export with larger bounds");
}

Status Context::allocate_from(Pool& pool, size_t count, size_t item, size_t alignment,
                              size_t min_block, void*& memory) {
  size_t size;
  if (__builtin_mul_overflow(count, item, &size) || size > SIZE_MAX / 4) {
    return fail(DEPUTE_OUT_OF_MEMORY, {"cannot allocate ", count, " items of ", item, " bytes"});
  }
  size_t start = (pool.used + alignment - 1) / alignment * alignment;
  if (!pool.newest || start + size > pool.size || !kSharesBlocks) {
    DEPUTE_TRY(check_memory(held() + size));
    if (!kSharesBlocks || held() + min_block > limits.memory) min_block = 0;
    const size_t block_size =
        (std::max(size, min_block) + kAlignment - 1) / kAlignment * kAlignment;
    void* block = platform_.allocate(kBlockHeader + block_size + DEPUTE_OVERREAD);
    if (!block) return fail(DEPUTE_OUT_OF_MEMORY, {"cannot allocate ", block_size, " bytes"});
    *static_cast<void**>(block) = pool.newest;
    pool = {block, 0, block_size, pool.total + block_size};
    poison_margins(static_cast<char*>(block) + kBlockHeader, size, block_size);
    start = 0;
  }
  pool.used = start + size;
  memory = static_cast<char*>(pool.newest) + kBlockHeader + start;
  return {};
}

void Context::release(Pool& pool, const Pool& kept) {
  while (pool.newest != kept.newest) {
    void* block = pool.newest;
    pool.newest = *static_cast<void**>(block);
    platform_.release(block);
  }
  pool = kept;
}

void Context::free_since(const Pool& mark) {
  release(persistent_, mark);
  // Mark the newest block as full. Allocations must be zeroed, and its free part may hold old data.
  persistent_.used = persistent_.size;
}

Status Context::scratch_bytes(size_t count, size_t item, void*& memory) {
  return allocate_from(scratch_, count, item, kAlignment, scratch_.newest ? 0 : scratch_wanted_,
                       memory);
}

void Context::rewind_scratch() {
  // Replace several blocks with a single one of their total size, so later runs allocate nothing.
  if (scratch_.total > scratch_.size || !kSharesBlocks) {
    scratch_wanted_ = scratch_.total;
    release(scratch_, {});
  }
  scratch_.used = 0;
}

Status Context::allocate_bytes(size_t count, size_t item, size_t alignment, void*& memory) {
  return allocate_from(persistent_, count, item, alignment, kSmallBlock, memory);
}

Status Context::allocate_data(size_t size, void*& memory) {
  return allocate_bytes(size, 1, kAlignment, memory);
}

void* Context::backend_allocate(size_t size) {
  if (size > SIZE_MAX / 4 || held() + size > limits.memory) return nullptr;
  char* block = static_cast<char*>(platform_.allocate(kBlockHeader + size + DEPUTE_OVERREAD));
  if (!block) return nullptr;
  backend_bytes_ += *reinterpret_cast<size_t*>(block) = size;
  poison_margins(block + kBlockHeader, size, size);
  return block + kBlockHeader;
}

void Context::backend_release(void* memory) {
  if (!memory) return;
  char* block = static_cast<char*>(memory) - kBlockHeader;
  backend_bytes_ -= *reinterpret_cast<size_t*>(block);
  platform_.release(block);
}

// SplitMix64.
uint64_t Context::random_bits() {
  uint64_t z = random_state_ += 0x9e3779b97f4a7c15;
  z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
  z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
  return z ^ (z >> 31);
}

}  // namespace depute
