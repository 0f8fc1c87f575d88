// Changes a program so that its structure stays valid, and its shapes, dtypes and arguments do not.
#include <cmath>
#include <cstring>
#include <random>

#include "kernels/support/dtype.hpp"
#include "runtime/loader/schema.hpp"
#include "tree.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t most);

namespace fuzz {
namespace {

using namespace depute::schema;

std::minstd_rand random_bits;

size_t below(size_t limit) { return limit ? random_bits() % limit : 0; }
bool one_in(size_t n) { return below(n) == 0; }
template <class T, size_t N>
T any_of(const T (&items)[N]) {
  return items[below(N)];
}
Node& any_child(Node& node) { return node[below(node.children.size())]; }

int64_t other_size(int64_t old) {
  if (one_in(12)) return any_of<int64_t>({64, 65, 129, 257, 1000, 4097, 65536, INT32_MAX});
  return any_of<int64_t>({0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 9, 16, 17, 33, old - 1, old + 1, 2 * old});
}

int64_t other_integer(int64_t old) {
  if (!one_in(4)) return one_in(4) ? -other_size(old) : other_size(old);
  const int64_t edge = any_of<int64_t>({INT32_MAX, INT32_MIN, int64_t{1} << 30, int64_t{1} << 32,
                                        int64_t{1} << 62, INT64_MAX, INT64_MIN});
  return static_cast<uint64_t>(edge) + below(3) - 1;
}

int64_t other_real() {
  return depute::bit_cast<int64_t>(any_of<double>({0, 1, -1, 2, 0.5, 0.3, 1.5, 3, 1e-9, 1e-300, 1e9,
                                                   -1e9, 1e19, 1e300, INFINITY, -INFINITY, NAN}));
}

Node choice(int tag, Node body) { return table({number(1, tag), std::move(body)}); }

Node text(std::string_view name) { return numbers(1, {name.begin(), name.end()}); }

class Mutator {
 public:
  explicit Mutator(Node& root)
      : root_(root),
        plan_(any_child(root[program::kPlans])),
        values_(plan_[plan::kValues]),
        instructions_(plan_[plan::kChains][0][chain::kInstructions]) {}

  void mutate() {
    (this->*any_of<void (Mutator::*)()>(
                {&Mutator::size, &Mutator::size, &Mutator::size, &Mutator::size, &Mutator::rank,
                 &Mutator::rank, &Mutator::dtype, &Mutator::dtype, &Mutator::scalar,
                 &Mutator::scalar, &Mutator::scalar, &Mutator::scalar, &Mutator::kind,
                 &Mutator::list, &Mutator::argument, &Mutator::op, &Mutator::memory,
                 &Mutator::instruction, &Mutator::anything}))();
  }

 private:
  // The bodies of the values with tags in this range.
  std::vector<Node*> bodies(int first, int last) {
    std::vector<Node*> found;
    for (Node& entry : values_.children) {
      const int64_t tag = entry[choice::kTag].number();
      if (tag >= first && tag <= last) found.push_back(&entry[choice::kValue]);
    }
    return found;
  }
  Node& any_body(int first, int last) {
    const std::vector<Node*> found = bodies(first, last);
    return found.empty() ? values_[SIZE_MAX] : *found[below(found.size())];
  }
  Node& any_tensor() { return any_body(value::kTensor, value::kTensor); }
  // One tensor, or most or all of them, since kernels refuse tensors that disagree.
  std::vector<Node*> some_tensors(Node& chosen) {
    std::vector<Node*> found{&chosen};
    const size_t skip = any_of<size_t>({1, 4, SIZE_MAX, SIZE_MAX});
    for (Node* other : bodies(value::kTensor, value::kTensor)) {
      if (other != &chosen && !one_in(skip)) found.push_back(other);
    }
    return found;
  }
  int64_t any_index() { return below(values_.children.size()); }
  int64_t add_value(Node entry) {
    values_.children.push_back(std::move(entry));
    return values_.children.size() - 1;
  }

  void size() {
    Node& chosen = any_tensor();
    std::vector<int64_t>& sizes = chosen[tensor::kSizes].numbers;
    if (sizes.empty()) return rank();
    int64_t& one = sizes[below(sizes.size())];
    const int64_t old = one, fresh = one = other_size(old);
    if (one_in(4)) return;
    for (Node* other : some_tensors(chosen)) {
      for (int64_t& size : (*other)[tensor::kSizes].numbers) size = size == old ? fresh : size;
    }
    if (one_in(2)) return;
    for (Node* body : bodies(value::kInt, value::kInt)) {
      if ((*body)[0].number() == old) (*body)[0].number() = fresh;
    }
  }

  void rank() {
    const size_t place = below(4), added = any_of<size_t>({0, 0, 0, 1, 1, 1, 2, 12});
    const int64_t size = added > 1 ? 1 : other_size(2);
    for (Node* body : some_tensors(any_tensor())) {
      std::vector<int64_t>& sizes = (*body)[tensor::kSizes].numbers;
      const auto at = sizes.begin() + std::min(place, sizes.size() - (!added && !sizes.empty()));
      if (added)
        sizes.insert(at, added, size);
      else if (!sizes.empty())
        sizes.erase(at);
      Node order = numbers(1, {});
      for (size_t dim = 0; dim < sizes.size(); ++dim) order.numbers.push_back(dim);
      if (!sizes.empty() && one_in(16))
        std::swap(order.numbers.back(), order.numbers[below(sizes.size())]);
      (*body)[tensor::kDimOrder] = order;
    }
  }

  void dtype() {
    Node& chosen = any_tensor();
    const int64_t old = chosen[tensor::kType].number();
    const int64_t fresh = any_of<int64_t>({0, 1, 2, 3, 4, 5, 6, 7, 9, 11, 15, 27});
    for (Node* body : some_tensors(chosen)) {
      if ((*body)[tensor::kType].number() == old) (*body)[tensor::kType].number() = fresh;
    }
  }

  void scalar() {
    const int tag =
        any_of<int>({value::kInt, value::kInt, value::kInt, value::kBool, value::kDouble});
    if (bodies(tag, tag).empty()) return size();
    int64_t& held = any_body(tag, tag)[0].number();
    held = tag == value::kInt    ? other_integer(held % (1 << 30))
           : tag == value::kBool ? !held
                                 : other_real();
  }

  Node any_value() {
    switch (below(7)) {
      case 0:
        return choice(value::kNull, table({}));
      case 1:
        return choice(value::kInt, table({number(8, other_integer(1))}));
      case 2:
        return choice(value::kDouble, table({number(8, other_real())}));
      case 3:
        return choice(value::kDoubleList, table({numbers(8, std::vector(below(4), other_real()))}));
      case 4:
        return choice(value::kString,
                      table({text(any_of<const char*>({"floor", "trunc", "tanh", "sum", "prod",
                                                       "mean", "amax", "amin", "right", "SYMMETRIC",
                                                       "SYMMETRIC_NO_CLIPPING_ERR"}))}));
    }
    return any_child(values_);
  }

  void kind() {
    Node fresh = any_value();
    any_child(values_) = std::move(fresh);
  }

  void change_indices(std::vector<int64_t>& indices, int64_t index) {
    const auto at = indices.begin() + below(indices.size());
    if (indices.empty() || one_in(4))
      indices.insert(at, one_in(16) ? 15 : 1, index);
    else if (one_in(4))
      indices.erase(at);
    else
      *at = index;
  }

  void list() {
    const int64_t integer = add_value(choice(value::kInt, table({number(8, other_integer(1))})));
    Node& items = any_body(value::kIntList, value::kOptionalTensorList)[0];
    change_indices(items.numbers, items.width == 8 ? integer : one_in(4) ? -1 : any_index());
  }

  void argument() {
    const int64_t index = one_in(2) ? add_value(any_value()) : any_index();
    if (one_in(6))
      return change_indices(plan_[one_in(2) ? plan::kInputs : plan::kOutputs].numbers, index);
    Node& args = any_child(instructions_)[choice::kValue][1];
    if (!args.numbers.empty()) args.numbers[below(args.numbers.size())] = index;
  }

  // Neighbours in a family's table tend to take the same arguments.
  void op() {
    static const std::vector<std::string_view> names = [] {
      std::vector<std::string_view> all;
      for (depute::KernelFamily family : depute::portable_kernels()) {
        for (const depute::Kernel& kernel : family()) all.push_back(kernel.name ? kernel.name : "");
      }
      return all;
    }();
    Node& entry = any_child(plan_[plan::kOperators]);
    std::string name(entry[op::kName].numbers.begin(), entry[op::kName].numbers.end());
    const std::vector<int64_t>& overload = entry[op::kOverload].numbers;
    if (!overload.empty()) name.append(".").append(overload.begin(), overload.end());
    const size_t old = std::find(names.begin(), names.end(), name) - names.begin();
    const size_t fresh = one_in(4) ? below(names.size()) : old + names.size() + below(13) - 6;
    entry = table({text(names[fresh % names.size()]), text("")});
  }

  // Lays tensors over each other, gives them memory of their own, or fixes or frees their sizes.
  void memory() {
    const size_t how = below(4);
    if (how == 0) plan_[plan::kArenaSizes] = numbers(8, {0, 1 << 15, 1 << 15});
    for (Node* body : some_tensors(any_tensor())) {
      if (how == 0) {
        (*body)[tensor::kAllocation] = table({number(4, 1), number(4, 8 * below(3)), number(4, 0)});
      } else if (how == 1) {
        (*body)[tensor::kAllocation] = {};
        (*body)[tensor::kData].number() = 0;
      } else {
        (*body)[tensor::kDynamism].number() = how == 2;
      }
    }
  }

  void instruction() {
    const size_t count = instructions_.children.size();
    Node fresh = any_child(instructions_);
    if (one_in(2)) {
      const bool moves = one_in(2);
      fresh = choice(
          moves ? instruction::kMove : instruction::kJumpFalse,
          table({number(4, any_index()), number(4, moves ? any_index() : below(count + 2))}));
    }
    instructions_.children.insert(instructions_.children.begin() + below(count + 1), fresh);
  }

  void anything() {
    Node* node = &root_;
    for (int tries = 0; tries < 100 && node->numbers.empty(); ++tries) {
      node = node->children.empty() ? &root_ : &any_child(*node);
      if (node->kind != Node::kTables || node->children.empty() || !one_in(16)) continue;
      const Node copy = any_child(*node);
      return one_in(2) ? node->children.push_back(copy) : node->children.pop_back();
    }
    if (node->numbers.empty()) return;
    int64_t& held = node->numbers[below(node->numbers.size())];
    held = other_integer(held % (1 << 30));
  }

  Node &root_, &plan_, &values_, &instructions_;
};

}  // namespace
}  // namespace fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) {
  using namespace fuzz;
  random_bits.seed(seed);
  Tree tree;
  if (one_in(10) || !tree.read({reinterpret_cast<char*>(data), size}) ||
      tree.root[program::kPlans].children.empty()) {
    return LLVMFuzzerMutate(data, size, most);
  }
  // The metadata, the weights and the .ptd file, in place.
  if (tree.segments.size() > 256 && one_in(4)) {
    LLVMFuzzerMutate(data + size - tree.segments.size(), tree.segments.size(),
                     tree.segments.size());
    return size;
  }
  do {
    tree.root[SIZE_MAX] = {};
    Mutator(tree.root).mutate();
  } while (one_in(2));
  const std::string file = tree.write();
  if (file.size() > most) return LLVMFuzzerMutate(data, size, most);
  std::memcpy(data, file.data(), file.size());
  return file.size();
}
