// A reader for the small JSON documents in a blob: its index, its metadata and its list of states.
// It exists because a plugin cannot use the depute runtime's JSON library, and a third-party one
// would have to be downloaded at build time.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace depute::coreml {

// An accessor fails with DEPUTE_INVALID_FILE if the value has another JSON type.
class Json {
 public:
  // Parses the value at the start of `text`, and removes it from `text`.
  static Json take(std::string_view& text, int depth = 0);

  uint64_t unsigned_integer() const;
  const std::string& string() const;
  // An array's items, or an object's values.
  const std::vector<Json>& items() const;
  // An object's keys, in the order of `items`.
  const std::vector<std::string>& keys() const;
  const Json& operator[](std::string_view key) const;

 private:
  // A word is a number, true, false or null.
  enum class Kind { kWord, kString, kArray, kObject };

  Kind kind_ = Kind::kWord;
  std::string text_;
  std::vector<std::string> keys_;
  std::vector<Json> items_;
};

}  // namespace depute::coreml
