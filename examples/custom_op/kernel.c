/* The kernel of example::running_max(Tensor x, float decay) -> Tensor. */
#include <depute/backend.h>

static depute_status running_max(const depute_kernel_args* call) {
  const depute_host* host = call->host;
  depute_value* const* args = call->args;
  /* The arguments come from a file, so check them. */
  if (call->arg_count < 3 || args[0]->kind != DEPUTE_TENSOR || args[1]->kind != DEPUTE_REAL ||
      args[2]->kind != DEPUTE_TENSOR) {
    return host->fail(host, DEPUTE_INVALID_FILE, "it takes a tensor, a real and an output");
  }
  const depute_tensor* x = args[0]->as.tensor;
  depute_tensor* out = args[2]->as.tensor;
  if (x->dtype != DEPUTE_FLOAT32 || out->dtype != DEPUTE_FLOAT32 || x->rank != 1) {
    return host->fail(host, DEPUTE_UNSUPPORTED, "it takes only a float32 vector");
  }
  const depute_status status = host->resize(host, out, x->sizes, x->rank);
  if (status != DEPUTE_OK) return status;

  const float* values = x->data;
  float peak = 0;
  for (int64_t i = 0; i < x->sizes[0]; ++i) {
    peak *= (float)args[1]->as.real;
    if (values[i] > peak) peak = values[i];
    ((float*)out->data)[i] = peak;
  }
  return DEPUTE_OK;
}

static const depute_kernel kernel = {
    .struct_size = sizeof(depute_kernel),
    .name = "example::running_max.out",
    .run = running_max,
};
static const depute_kernel* const kernels[] = {&kernel};
static const depute_plugin plugin = {
    .struct_size = sizeof(depute_plugin),
    .abi_major = DEPUTE_ABI_MAJOR,
    .abi_minor = DEPUTE_ABI_MINOR,
    .name = "example",
    .version = "1.0",
    .kernels = kernels,
    .kernel_count = 1,
};

DEPUTE_PLUGIN(example, plugin)
