/* A plugin that uses every part of the C ABI. Its blob is "COMMAND KEY". probe.py has its twin. */
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "depute/backend.h"

#ifndef MAJOR
#define MAJOR DEPUTE_ABI_MAJOR
#endif
#define SIZE 4

typedef struct {
  const depute_host* host;
  float gain;
  /* The one mutable buffer, which all partitions share. */
  char held[64];
  float state[SIZE];
} Session;

typedef struct {
  const depute_host* host;
  Session* session;
  char command[16];
  const float* data;
} Handle;

static depute_status is_available(const depute_host* host, void* user_data) {
  (void)user_data;
  if (!getenv("PROBE_UNPLUGGED")) return DEPUTE_OK;
  return host->fail(host, DEPUTE_UNAVAILABLE, "the probe is unplugged");
}

static depute_status open_session(const depute_open_args* args, void** opened) {
  const depute_host* host = args->host;
  float gain = 1;
  for (size_t i = 0; i < args->option_count; ++i) {
    if (strcmp(args->options[i].key, "gain")) {
      return host->fail(host, DEPUTE_INVALID_ARGUMENT, "its only option is gain");
    }
    gain = strtof(args->options[i].value, NULL);
  }
  Session* session = host->allocate(host, sizeof(Session));
  const Session zero = {0};
  if (!session || (uintptr_t)session % 64 || memcmp(session, &zero, sizeof(zero))) {
    return host->fail(host, DEPUTE_BACKEND_FAILED, "memory is not zeroed and aligned");
  }
  session->host = host;
  session->gain = gain;
  char line[64];
  snprintf(line, sizeof(line), "open with %zu threads", host->threads);
  host->log(host, DEPUTE_LOG_WARNING, line);
  *opened = session;
  return DEPUTE_OK;
}

static void close_session(void* session) {
  const depute_host* host = ((Session*)session)->host;
  host->log(host, DEPUTE_LOG_INFO, "close");
  host->release(host, session);
}

static depute_status init(const depute_init_args* args, void** made) {
  const depute_host* host = args->host;
  Handle handle = {host, args->session, "", NULL};
  char text[80] = "", key[64] = "", line[160];
  memcpy(text, args->blob.data, args->blob.size < 79 ? args->blob.size : 79);
  host->discard(host, args->blob);
  if (sscanf(text, "%15s %63s", handle.command, key) == 2) {
    depute_bytes found;
    const depute_status status = host->named_data(host, key, &found);
    if (status != DEPUTE_OK) return status;
    handle.data = found.data;
  }
  const int holds = !strcmp(handle.command, "accumulate") || !strcmp(handle.command, "peek");
  if (holds && strcmp(handle.session->held, key)) {
    strcpy(handle.session->held, key);
    memcpy(handle.session->state, handle.data, sizeof(handle.session->state));
  }
  const depute_spec* spec = &args->specs[0];
  snprintf(line, sizeof(line), "init %s in %s for %s=%.*s", handle.command, args->method, spec->key,
           (int)spec->value.size, (const char*)spec->value.data);
  host->log(host, DEPUTE_LOG_INFO, line);
  if (!(*made = host->allocate(host, sizeof(Handle)))) return DEPUTE_OUT_OF_MEMORY;
  *(Handle*)*made = handle;
  return DEPUTE_OK;
}

static void destroy(void* handle) {
  const depute_host* host = ((Handle*)handle)->host;
  host->log(host, DEPUTE_LOG_INFO, "destroy");
  host->release(host, handle);
}

static depute_status reset(void* opaque, const depute_host* host) {
  (void)host;
  const Handle* handle = opaque;
  if (!strcmp(handle->command, "accumulate")) {
    memcpy(handle->session->state, handle->data, sizeof(handle->session->state));
  }
  return DEPUTE_OK;
}

typedef struct {
  const float *x, *weight;
  float* out;
} Product;

static void multiply(void* closure, size_t index, size_t thread) {
  (void)thread;
  const Product* p = closure;
  p->out[index] = p->x[index] * p->weight[index];
}

typedef struct {
  const depute_host* host;
  atomic_int arrived;
  float* threads;
} Meeting;

/* The first task waits for a second, so with a real pool they are on two threads. */
static void meet(void* closure, size_t index, size_t thread) {
  Meeting* meeting = closure;
  meeting->threads[index] = (float)thread;
  ++meeting->arrived;
  for (long spins = 0; meeting->host->threads > 1 && meeting->arrived < 2; ++spins) {
    if (spins == 20000000000) break;
  }
}

static depute_status execute(void* opaque, const depute_execute_args* args) {
  const Handle* handle = opaque;
  const depute_host* host = args->host;
  const depute_tensor* input = args->inputs[0]->as.tensor;
  depute_tensor* output = args->outputs[0]->as.tensor;
  const float* x = input->data;
  const char* command = handle->command;

  if (!strcmp(command, "scale")) {
    const uint64_t start = host->now_ns(host);
    Product product = {x, handle->data, host->scratch(host, SIZE * sizeof(float))};
    if (!product.out || (uintptr_t)product.out % 64) return DEPUTE_OUT_OF_MEMORY;
    host->parallel_for(host, SIZE, multiply, &product);
    for (int i = 0; i < SIZE; ++i)
      ((float*)output->data)[i] = product.out[i] * handle->session->gain;
    const depute_event event = {sizeof(event), "scaling", 7, start, host->now_ns(host), 0};
    if (host->profiling(host)) host->event(host, &event);
  } else if (!strcmp(command, "twice") || !strcmp(command, "overflow")) {
    const int64_t count = input->sizes[0], size = count * (command[0] == 't' ? 2 : 1000);
    const depute_status status = host->resize(host, output, &size, 1);
    if (status != DEPUTE_OK) return status;
    for (int64_t i = 0; i < size; ++i) ((float*)output->data)[i] = x[i % count];
  } else if (!strcmp(command, "accumulate") || !strcmp(command, "peek")) {
    for (int i = 0; i < SIZE; ++i) ((float*)output->data)[i] = handle->session->state[i] + x[i];
    if (command[0] == 'a') memcpy(handle->session->state, output->data, SIZE * sizeof(float));
  } else if (!strcmp(command, "meet")) {
    Meeting meeting = {host, 0, output->data};
    host->parallel_for(host, SIZE, meet, &meeting);
  } else if (!strcmp(command, "hoard")) {
    if (host->allocate(host, SIZE_MAX - 8) || host->scratch(host, SIZE_MAX - 8)) return DEPUTE_OK;
    return host->fail(host, DEPUTE_OUT_OF_MEMORY, "it got no memory");
  } else if (!strcmp(command, "mute")) {
    return DEPUTE_BACKEND_FAILED;
  } else {
    return host->fail(host, DEPUTE_BACKEND_FAILED, "the device caught fire");
  }
  return DEPUTE_OK;
}

static depute_status multiple(const depute_kernel_args* args) {
  const depute_tensor* input = args->args[0]->as.tensor;
  depute_tensor* output = args->args[2]->as.tensor;
  const depute_status status = args->host->resize(args->host, output, input->sizes, input->rank);
  for (int64_t i = 0; status == DEPUTE_OK && i < input->sizes[0]; ++i) {
    ((float*)output->data)[i] = ((const float*)input->data)[i] * args->args[1]->as.integer;
  }
  return status;
}

/* A plugin built against a shorter struct has other data where the later fields would be. */
#if defined(SHORT)
#define END(type, field) offsetof(type, field)
#define LATER(value) ((__typeof__(&*(value)))8)
#elif defined(LONG)
#define END(type, field) (sizeof(type) + 64)
#define LATER(value) value
#else
#define END(type, field) sizeof(type)
#define LATER(value) value
#endif

static Session without_open = {NULL, 1, "", {0}};
static const struct {
  depute_backend known;
  char newer[64];
} backend = {{END(depute_backend, is_available), "ProbeBackend", &without_open, init,
#ifdef INCOMPLETE
              (1 ? NULL : execute),
#else
              execute,
#endif
              destroy, LATER(is_available), LATER(open_session), LATER(close_session), LATER(reset),
              0, NULL, NULL},
             "fields of a later version"};
static const depute_backend* const backends[] = {&backend.known};
static const depute_kernel kernel = {sizeof(kernel), "probe::multiple.out", NULL, multiple};
static const depute_kernel* const kernels[] = {&kernel};
static const struct {
  depute_plugin known;
  char newer[64];
} plugin = {
    {END(depute_plugin, kernels), MAJOR, END(depute_plugin, kernels) > sizeof(depute_plugin),
     "probe", "1.0", backends, 1, LATER(kernels), 1, NULL, 0},
    "fields of a later version"};

DEPUTE_PLUGIN(probe, plugin.known)
