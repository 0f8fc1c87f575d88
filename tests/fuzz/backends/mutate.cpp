#include <random>

#include "case.hpp"

void mutate(uint8_t* data, size_t size, uint32_t seed) {
  std::minstd_rand random(seed);
  const auto below = [&](size_t limit) -> uint32_t { return random() % limit; };
  const auto get = [&](size_t at) {
    uint32_t word;
    return std::memcpy(&word, data + at, 4), word;
  };
  const auto set = [&](size_t at, uint32_t word) { std::memcpy(data + at, &word, 4); };
  const auto near = [&](uint32_t old) {
    const uint32_t choices[] = {0,
                                1,
                                old + 1,
                                old - 1,
                                old + 1,
                                old * 2,
                                old / 2,
                                below(9),
                                below(70),
                                1u << below(32),
                                (1u << below(32)) - 1,
                                ~below(8),
                                old ^ 1u << below(32)};
    return choices[below(std::size(choices))];
  };
  Case parsed;
  if (!parsed.read(data, size)) return;
  // Most words of a FlatBuffer are offsets, which are multiples of 4, and little comes of those.
  const auto somewhere = [&] {
    size_t at = 4 * below(size / 4);
    for (int tries = below(4); tries-- && (get(at) % 4 == 0 || get(at) > 4096);)
      at = 4 * below(size / 4);
    return at;
  };
  const auto some_size = [&](uint32_t otherwise) -> uint32_t {
    if (parsed.forms.empty()) return otherwise;
    const auto& sizes = parsed.forms[below(parsed.forms.size())].sizes;
    return sizes.empty() ? otherwise : sizes[below(sizes.size())];
  };
  // Where a word would lead as an offset, if a short list or a name is there, or else 0.
  const auto target = [&](size_t at) -> size_t {
    const uint64_t to = uint64_t{at} + get(at);
    return to > at && to % 4 == 0 && to + 8 <= size && get(to) - 1 < 24 ? to : 0;
  };
  const auto some_offset = [&] {
    size_t at = 0;
    for (int tries = 64; tries-- && !target(at = 4 * below(size / 4));) continue;
    return at;
  };
  const auto is_name = [&](size_t at) { return data[at + 4] >= 'a' && data[at + 5] >= 'a'; };
  for (int left = below(3) ? 1 : 2 + below(3); left > 0; --left) {
    const size_t at = somewhere();
    const uint32_t old = get(at), wanted = near(old), kind = below(20);
    if (kind >= 16) {
      // A field gets the list or the name of another.
      const size_t field = some_offset();
      for (int tries = 16; tries-- && target(field);) {
        const size_t to = target(some_offset());
        if (to > field && is_name(to) == is_name(target(field))) set(field, to - field);
      }
    } else if (kind < 6) {
      set(at, wanted);
    } else if (kind < 8) {
      uint8_t& byte = data[below(size)];
      byte = near(byte);
    } else if (kind < 10) {
      set(at, get(somewhere()));
    } else if (kind < 12) {
      Settings settings;
      std::memcpy(&settings, data, sizeof(settings));
      settings.flags ^= 1 << below(6);
      settings.new_size = near(settings.old_size = some_size(old));
      settings.moved = below(3) ? 0 : below(settings.arg_count + 1ull);
      settings.source = below(settings.arg_count + 1ull);
      std::memcpy(data, &settings, sizeof(settings));
    } else {
      // One size changes wherever it appears, and weights with it, as a forger would do it.
      const uint32_t from = below(2) ? old : some_size(old);
      const uint32_t to = near(from), spared = below(2) ? 0 : below(4);
      for (size_t i = sizeof(Settings); i + 4 <= size; i += 4) {
        if (get(i) == from && below(4) >= spared) set(i, to);
      }
      for (const auto& [key, named] : parsed.named) {
        uint32_t length = named.size;
        for (int i = 1 + !below(4); i-- && from && length % from == 0;) length = length / from * to;
        set(named.size_at, length);
      }
    }
  }
}
