// A .pte file's FlatBuffer as a tree that can be changed at will and written again.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace fuzz {

struct Node {
  enum Kind { kAbsent, kNumber, kNumbers, kTable, kTables } kind = kAbsent;
  int width = 0;  // of each number, in bytes
  std::vector<int64_t> numbers;
  std::vector<Node> children;

  // A field or an item. One that is not there is a spare node, so no mutation has to check.
  Node& operator[](size_t index);
  int64_t& number();
};

inline Node number(int width, int64_t value) { return {Node::kNumber, width, {value}, {}}; }
inline Node numbers(int width, std::vector<int64_t> values) {
  return {Node::kNumbers, width, std::move(values), {}};
}
inline Node table(std::vector<Node> fields) { return {Node::kTable, 0, {}, std::move(fields)}; }

struct Tree {
  Node root;
  // All that follows the FlatBuffer.
  std::string segments;

  // False if the file is too damaged.
  bool read(std::string_view file);
  std::string write() const;
};

}  // namespace fuzz
