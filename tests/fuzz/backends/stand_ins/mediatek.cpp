// In place of litert.cpp: it reads a model's inputs and outputs, and gives buffers of their sizes.
#include <vector>

#include "depute/backend.hpp"
#include "depute/flatbuffer.hpp"
#include "litert.hpp"

namespace depute::mediatek {
namespace {

flat::Buffer last_model;

flat::Table main_graph() { return last_model.root().vector<flat::Table>(2)[0]; }

template <int kField>
int count_ends(Handle, size_t* count) {
  return *count = main_graph().vector<uint32_t>(kField).size(), 0;
}

// A tensor's handle is its index.
template <int kField>
int find_end(Handle, size_t index, Handle* tensor) {
  return *tensor = Handle(size_t{main_graph().vector<uint32_t>(kField)[index]}), 0;
}

template <class Result, class... Arguments>
Result do_nothing(Arguments...) {
  return Result();
}

LiteRt stand_in() {
  using Bytes = std::vector<char>;
  LiteRt api;
#define DEPUTE_DO_NOTHING(result, name, ...) api.name = do_nothing<result, __VA_ARGS__>;
  DEPUTE_LITERT_FUNCTIONS(DEPUTE_DO_NOTHING)
  api.CreateModelFromBuffer = [](Handle, const void* data, size_t size, Handle*) {
    return last_model = flat::Buffer(data, size), 0;
  };
  api.GetNumSignatureInputs = count_ends<1>, api.GetSignatureInputTensorByIndex = find_end<1>;
  api.GetNumSignatureOutputs = count_ends<2>, api.GetSignatureOutputTensorByIndex = find_end<2>;
  api.GetRankedTensorType = [](Handle handle, TensorType* type) {
    const flat::Table tensor = main_graph().vector<flat::Table>(0)[size_t(handle)];
    const uint8_t kind = tensor.get<uint8_t>(1);
    *type = {kind ? kind : TensorType::kFloat32};
    for (const int32_t size : tensor.vector<int32_t>(0)) type->sizes[type->rank++] = size;
    return 0;
  };
  api.CreateManagedTensorBufferFromRequirements = [](Handle, const TensorType* type, Handle,
                                                     Handle* made) {
    size_t bytes =
        type->element == TensorType::kFloat32 ? 4 : 1 + (type->element == TensorType::kInt16);
    for (uint32_t dim = 0; dim < type->rank; ++dim) bytes *= type->sizes[dim];
    return *made = new Bytes(bytes), 0;
  };
  api.DestroyTensorBuffer = [](Handle buffer) { delete static_cast<Bytes*>(buffer); };
  api.LockTensorBuffer = [](Handle buffer, void** data, LockMode) {
    return *data = static_cast<Bytes*>(buffer)->data(), 0;
  };
  return api;
}

}  // namespace

const LiteRt& litert() {
  static const LiteRt api = stand_in();
  return api;
}

void check(int, const char*, depute_status) {}

}  // namespace depute::mediatek
