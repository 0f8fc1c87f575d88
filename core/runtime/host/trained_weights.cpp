// Writes and reads the .ptd file of trained weights, whose layout depute/training/ptd.py defines.
#include "runtime/host/trained_weights.hpp"

#include "depute/crc32.hpp"
#include "runtime/host/atomic_write.hpp"
#include "runtime/loader/schema.hpp"

namespace depute {
namespace {

constexpr std::string_view kTrainedKey = "depute.trained.";
constexpr char kPadding[128] = {};

size_t padding(size_t size) { return -size % sizeof(kPadding); }

bool is_trained(depute_bytes file) {
  const flat::Buffer buffer(file.data, file.size);
  const flat::Table first = buffer.root().vector<flat::Table>(schema::weights::kNamedData)[0];
  return buffer.identifier() == "FT01" &&
         first.string(schema::named::kKey).rfind(kTrainedKey, 0) == 0;
}

bool is_fixed(const Value& value, StoredTensor::Storage storage) {
  if (value.kind != DEPUTE_TENSOR) return false;
  const StoredTensor& tensor = stored(value);
  return tensor.storage == storage && !tensor.is_input && !tensor.dynamic && !tensor.dim_order;
}

}  // namespace

Status TrainedWeights::find() {
  Context& ctx = executor_.context();
  const Method* head = executor_.find("ptd_head");
  method_ = executor_.find("weights");
  if (!head || !method_) {
    return ctx.invalid("the file was not exported for training. Use depute.training.export");
  }
  bool valid = head->declared_outputs().size() == 1 &&
               is_fixed(head->declared_outputs()[0], StoredTensor::kConstant);
  for (const Value& value : method_->declared_outputs()) {
    if (valid &= is_fixed(value, StoredTensor::kPlanned)) tensors_.push_back(&stored(value));
  }
  if (!valid) return ctx.damaged("the file's list of weights is damaged. Export it again");
  const Tensor& bytes = tensor_of(head->declared_outputs()[0]);
  head_ = {bytes.data, bytes.nbytes()};
  // Copy the header out of the mapped model file, which may change before `save` needs the header.
  return copy_if_mapped(ctx, head_);
}

Status TrainedWeights::save(const char* path) const {
  std::vector<depute_bytes> chunks{head_};
  for (const StoredTensor* tensor : tensors_) {
    chunks.push_back({tensor->data, tensor->nbytes()});
    chunks.push_back({kPadding, padding(tensor->nbytes())});
  }
  uint32_t checksum = 0;
  for (const depute_bytes chunk : chunks) checksum = crc32(chunk.data, chunk.size, checksum);
  chunks.push_back({&checksum, sizeof(checksum)});
  return replace_files({{path, chunks}}, executor_.context().message());
}

Status TrainedWeights::load(depute_bytes file, bool as_initial) const {
  Context& ctx = executor_.context();
  if (!is_trained(file)) return ctx.damaged("it is no .ptd file that a trainer saved");
  const char* const bytes = static_cast<const char*>(file.data);
  uint32_t checksum;
  const size_t end = file.size - sizeof(checksum);
  std::memcpy(&checksum, bytes + end, sizeof(checksum));
  if (checksum != ctx.platform().crc32({bytes, end}, 0)) {
    return ctx.damaged("the trained weights do not match their checksum; the file is damaged or ",
                       "truncated. Copy or save it again");
  }
  uint64_t size = head_.size;
  for (const StoredTensor* tensor : tensors_) size += tensor->nbytes() + padding(tensor->nbytes());
  if (size != end || std::memcmp(bytes, head_.data, head_.size) != 0) {
    return ctx.damaged("the weights were trained in another model, or beside other frozen ",
                       "weights. Load them with the program that saved them");
  }
  // Make a reset restore these weights. Each method has its own initial values, but it is enough to
  // change those of the method "weights": a reset applies them last, so they overwrite the others.
  if (as_initial) {
    for (StoredTensor& tensor : method_->tensors()) tensor.initial = nullptr;
  }
  const char* source = bytes + head_.size;
  for (StoredTensor* tensor : tensors_) {
    std::memcpy(tensor->data, source, tensor->nbytes());
    if (as_initial) tensor->initial = source;
    source += tensor->nbytes() + padding(tensor->nbytes());
  }
  return {};
}

Status adopt_trained_weights(Executor& executor, depute_bytes file) {
  if (!file.data || !is_trained(file)) return {};
  TrainedWeights weights(executor);
  if (weights.find().ok()) return weights.load(file, true);
  executor.context().message().prepend({"the weights are a trainer's, but "});
  return {DEPUTE_INVALID_FILE};
}

}  // namespace depute
