// One call of a backend, as bytes that can be mutated. seeds.py writes it.
//
// It is the words of `Settings`; for each argument its dtype, rank and sizes; for each piece of
// named data the lengths of its key, its contents and its pattern, then those two; then the blob.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "depute/backend.h"

struct Settings {
  enum : uint32_t {
    kProfiles = 1,
    // Outputs are planned far larger than they were, so that changed steps are not refused.
    kRoomy = 2,
    kHidesOutputCount = 4,
    kWildInputs = 8,
    kTwoThreads = 16,
    kTwoMoreThreads = 32,
  };
  uint32_t flags, backend;
  // In the second run, inputs have the new size wherever they had the old, and the argument before
  // `moved` has the form of `source`, as after a file's move instruction.
  uint32_t old_size, new_size, moved, source;
  uint32_t arg_count, output_count, named_count;
};

struct Form {
  // A number has no valid dtype.
  depute_dtype dtype;
  std::vector<int64_t> sizes;
};

struct Case {
  struct Named {
    // The contents are the pattern, repeated. A mutation can so change their size, at `size_at`.
    size_t size, size_at;
    std::string pattern;
  };

  bool read(const uint8_t* data, size_t size) {
    size_t at = 0;
    bool whole = true;
    const auto take = [&](size_t bytes) {
      whole &= bytes <= size - at;
      if (!whole) return std::string();
      std::string taken(data + at, data + at + bytes);
      at = std::min(size, (at + bytes + 3) / 4 * 4);
      return taken;
    };
    const auto word = [&] {
      uint32_t value = 0;
      if (const std::string bytes = take(4); whole) std::memcpy(&value, bytes.data(), 4);
      return value;
    };
    if (size < sizeof(settings)) return false;
    std::memcpy(&settings, take(sizeof(settings)).data(), sizeof(settings));
    while (whole && forms.size() < settings.arg_count) {
      Form& form = forms.emplace_back(Form{depute_dtype(word()), {}});
      const uint32_t rank = word();
      whole &= rank <= DEPUTE_MAX_RANK;
      while (whole && form.sizes.size() < rank) form.sizes.push_back(word());
    }
    for (uint32_t i = 0; whole && i < settings.named_count; ++i) {
      const size_t key_length = word(), size_at = at, length = word(), pattern_length = word();
      const std::string key = take(key_length);
      named[key] = {length, size_at, take(pattern_length)};
    }
    blob_at = at;
    blob = take(size - at);
    return whole && settings.output_count <= forms.size();
  }

  Settings settings;
  std::vector<Form> forms;
  std::map<std::string, Named> named;
  std::string blob;
  size_t blob_at;
};

enum class Outcome { kMalformed, kRefused, kFailed, kRan };

// Loads the case with the plugin that is linked in, and runs it. Aborts on a breach of backend.h.
Outcome try_case(const uint8_t* data, size_t size);

// Changes a few numbers and moves nothing, so that the offsets of a blob mostly stay valid.
void mutate(uint8_t* data, size_t size, uint32_t seed);
