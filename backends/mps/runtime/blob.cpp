#include "blob.hpp"

#include <cstring>

#include "depute/crc32.hpp"
#include "depute/flatbuffer.hpp"

namespace depute::mps {
namespace {

constexpr uint32_t kVersion = 1;
enum BlobField { kVersionField, kSteps, kOutputs };
enum StepField { kOp, kTensors, kNumbers, kVarying, kReals, kDtype, kName, kData, kHandle };

// Steps may share their lists, so a small blob could unfold to any size.
constexpr size_t kMostBytes = 256 << 20;

template <class T>
std::vector<T> items(flat::Table table, int field) {
  std::vector<T> found;
  for (T item : table.vector<T>(field)) found.push_back(item);
  return found;
}

Step parse_step(flat::Table table, size_t index) {
  const auto data = table.vector<uint8_t>(kData);
  Step step{std::string(table.string(kOp)),   items<uint32_t>(table, kTensors),
            items<int64_t>(table, kNumbers),  items<uint32_t>(table, kVarying),
            items<double>(table, kReals),     std::string(table.string(kDtype)),
            std::string(table.string(kName)), {data.bytes(), data.size()},
            table.get<int64_t>(kHandle)};
  for (uint32_t used : step.tensors) require(used < index, "a step reads a later one");
  for (uint32_t at : step.varying) {
    require(at < step.numbers.size() && static_cast<uint64_t>(step.numbers[at]) < index,
            "a step reads a later size");
  }
  return step;
}

size_t bytes_of(const Step& step) {
  return sizeof(step) + step.op.size() + step.dtype.size() + step.name.size() +
         4 * (step.tensors.size() + step.varying.size()) +
         8 * (step.numbers.size() + step.reals.size());
}

}  // namespace

Blob parse(depute_bytes bytes) {
  uint32_t checksum;
  require(bytes.size > sizeof(checksum), "it is too short");
  const auto* data = static_cast<const uint8_t*>(bytes.data);
  const size_t size = bytes.size - sizeof(checksum);
  const flat::Buffer buffer(data, size);
  require(buffer.identifier() == "DMLX", "it has another identifier");
  std::memcpy(&checksum, data + size, sizeof(checksum));
  require(checksum == crc32(data, size), "its checksum is wrong");
  const flat::Table root = buffer.root();
  if (const auto version = root.get<uint32_t>(kVersionField); version != kVersion) {
    fail(DEPUTE_UNSUPPORTED, "the MPS blob has version ", version, ", and this release reads ",
         kVersion, "; upgrade depute-mps");
  }
  Blob blob{{}, items<uint32_t>(root, kOutputs)};
  size_t unfolded = 0;
  for (flat::Table table : root.vector<flat::Table>(kSteps)) {
    blob.steps.push_back(parse_step(table, blob.steps.size()));
    require((unfolded += bytes_of(blob.steps.back())) <= kMostBytes, "its steps take over 256 MiB");
  }
  for (uint32_t output : blob.outputs) require(output < blob.steps.size(), "an output is missing");
  require(!buffer.damaged(), "an offset leads outside it");
  return blob;
}

}  // namespace depute::mps
