#include "blob.hpp"

#include "depute/flatbuffer.hpp"

namespace depute::mps {
namespace {

enum BlobField { kVersionField, kInstructions, kOutputs };
enum InstructionField { kOp, kTensors, kNumbers, kVarying, kReals, kDtype, kName, kData, kHandle };

// Limits the memory that the parsed instructions take. FlatBuffer tables can share their vectors,
// so a small blob could otherwise expand to any size.
constexpr size_t kMaxBytes = 256 << 20;

template <class T>
std::vector<T> items(flat::Table table, int field) {
  std::vector<T> found;
  for (T item : table.vector<T>(field)) found.push_back(item);
  return found;
}

Instruction parse_instruction(flat::Table table, size_t index) {
  const auto data = table.vector<uint8_t>(kData);
  Instruction instruction{std::string(table.string(kOp)),   items<uint32_t>(table, kTensors),
                          items<int64_t>(table, kNumbers),  items<uint32_t>(table, kVarying),
                          items<double>(table, kReals),     std::string(table.string(kDtype)),
                          std::string(table.string(kName)), {data.bytes(), data.size()},
                          table.get<int64_t>(kHandle)};
  for (uint32_t used : instruction.tensors)
    check_blob(used < index, "an instruction reads a later one");
  for (uint32_t at : instruction.varying) {
    check_blob(
        at < instruction.numbers.size() && static_cast<uint64_t>(instruction.numbers[at]) < index,
        "an instruction reads a later size");
  }
  return instruction;
}

size_t bytes_of(const Instruction& instruction) {
  return sizeof(instruction) + instruction.op.size() + instruction.dtype.size() +
         instruction.name.size() + 4 * (instruction.tensors.size() + instruction.varying.size()) +
         8 * (instruction.numbers.size() + instruction.reals.size());
}

}  // namespace

Blob parse(depute_bytes bytes) {
  const depute_bytes payload = strip_crc(bytes);
  const flat::Buffer buffer(payload.data, payload.size);
  check_blob(buffer.identifier() == "DMLX", "it lacks the identifier DMLX");
  const flat::Table root = buffer.root();
  check_version(root.get<uint32_t>(kVersionField), 1, "depute-mps");
  Blob blob{{}, items<uint32_t>(root, kOutputs)};
  size_t parsed_bytes = 0;
  for (flat::Table table : root.vector<flat::Table>(kInstructions)) {
    blob.instructions.push_back(parse_instruction(table, blob.instructions.size()));
    check_blob((parsed_bytes += bytes_of(blob.instructions.back())) <= kMaxBytes,
               "its instructions take over 256 MiB");
  }
  for (uint32_t output : blob.outputs)
    check_blob(output < blob.instructions.size(), "an output is missing");
  check_blob(!buffer.damaged(), "an offset leads outside it");
  return blob;
}

}  // namespace depute::mps
