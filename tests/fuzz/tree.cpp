#include "tree.hpp"

#include <cstring>

#include "depute/flatbuffer.hpp"

namespace fuzz {
namespace {

using depute::flat::Table;

// Each table's fields, as in depute/format/schema.py. A digit is a number of that width; b, i and
// q are vectors of 1, 4 and 8; a capital is a table, and after [ a vector of them; - is left out.
// After | come the members of a union.
// clang-format off
std::string_view fields_of(char table) {
  switch (table) {
    case 'P': return "4[L[A[A[SO[O[N";
    case 'L': return "b-[Vii[C[R[Gq";
    case 'V': return "1|ZIBITAQQAJJ";
    case 'T': return "14ib14M11X";
    case 'M': return "444";
    case 'X': return "8b1";
    case 'C': return "--[K";
    case 'K': return "1|EEFFF";
    case 'E': return "4i";
    case 'F': return "44";
    case 'R': return "bb";
    case 'G': return "bH[R";
    case 'H': return "14";
    case 'S': return "88";
    case 'O': return "4q";
    case 'N': return "b4";
    case 'I': return "8";
    case 'B': return "1";
    case 'A': return "b";
    case 'Q': return "q";
    case 'J': return "i";
  }
  return "";
}
// clang-format on

template <class T>
Node vector_of(Table from, int field, int& budget) {
  Node node = numbers(sizeof(T), {});
  const auto items = from.vector<T>(field);
  for (size_t i = 0; i < items.size() && --budget > 0; ++i) node.numbers.push_back(items[i]);
  return node;
}

Node read_table(Table from, char name, int& budget) {
  if (!from || --budget < 0) return {};
  Node node = table({});
  const std::string_view fields = fields_of(name);
  for (size_t at = 0; at < fields.size(); ++at) {
    const int field = node.children.size();
    Node& child = node.children.emplace_back();
    switch (const char code = fields[at]) {
      case '-':
        break;
      case '1':
        child = number(1, from.get<uint8_t>(field));
        break;
      case '4':
        child = number(4, from.get<int32_t>(field));
        break;
      case '8':
        child = number(8, from.get<int64_t>(field));
        break;
      case 'b':
        child = vector_of<uint8_t>(from, field, budget);
        break;
      case 'i':
        child = vector_of<int32_t>(from, field, budget);
        break;
      case 'q':
        child = vector_of<int64_t>(from, field, budget);
        break;
      case '[':
        child.kind = Node::kTables, ++at;
        for (Table item : from.vector<Table>(field)) {
          child.children.push_back(read_table(item, fields[at], budget));
        }
        break;
      case '|': {
        const size_t member = at + from.get<uint8_t>(0);
        if (member < fields.size() && member > at)
          child = read_table(from.table(field), fields[member], budget);
        return node;
      }
      default:
        child = read_table(from.table(field), code, budget);
    }
  }
  return node;
}

void append(std::string& out, int64_t value, int width) {
  out.append(reinterpret_cast<const char*>(&value), width);
}

void point(std::string& out, size_t from, size_t to) {
  const uint32_t offset = to - from;
  std::memcpy(&out[from], &offset, 4);
}

// Nothing is aligned, as the reader does not need it. Returns where the node starts.
size_t write_node(std::string& out, const Node& node) {
  const auto width_of = [](const Node& field) {
    return field.kind == Node::kAbsent ? 0 : field.kind == Node::kNumber ? field.width : 4;
  };
  size_t start = out.size();
  if (node.kind == Node::kNumbers) {
    append(out, node.numbers.size(), 4);
    for (int64_t value : node.numbers) append(out, value, node.width);
    out += '\0';
  } else if (node.kind == Node::kTables) {
    append(out, node.children.size(), 4);
    out.append(4 * node.children.size(), 0);
    for (size_t i = 0; i < node.children.size(); ++i) {
      point(out, start + 4 + 4 * i, write_node(out, node.children[i]));
    }
  } else {
    append(out, 4 + 2 * node.children.size(), 4);
    size_t at = 4;
    for (const Node& field : node.children) {
      append(out, width_of(field) ? at : 0, 2);
      at += width_of(field);
    }
    append(out, out.size() - start, 4);
    start = (at = out.size()) - 4;
    for (const Node& field : node.children) {
      append(out, field.kind == Node::kNumber ? field.numbers[0] : 0, width_of(field));
    }
    for (const Node& field : node.children) {
      if (field.kind > Node::kNumber) point(out, at, write_node(out, field));
      at += width_of(field);
    }
  }
  return start;
}

}  // namespace

Node& Node::operator[](size_t index) {
  static Node spare;
  return index < children.size() ? children[index] : spare;
}

int64_t& Node::number() {
  static int64_t spare;
  return numbers.empty() ? spare = 0 : numbers[0];
}

bool Tree::read(std::string_view file) {
  uint64_t base = 0;
  if (file.size() >= 32) std::memcpy(&base, &file[24], 8);
  if (base < 40 || base > file.size()) return false;
  segments = file.substr(base);
  const depute::flat::Buffer buffer(file.data(), file.size());
  int budget = 50000;
  root = read_table(buffer.root(), 'P', budget);
  return budget > 0 && !buffer.damaged();
}

std::string Tree::write() const {
  std::string out(40, 0), header = "ET12eh00";
  point(out, 0, write_node(out, root));
  const size_t size = out.size();
  out.append(-size % 16, 0);
  append(header, 32, 4), append(header, size, 8), append(header, out.size(), 8);
  return out.replace(4, header.size(), header) + segments;
}

}  // namespace fuzz
