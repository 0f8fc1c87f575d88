/* The Cadence plugin's function table, and the memory banks that an application provides. */
#include <string.h>

#include "blob.h"
#include "depute_cadence.h"

typedef struct {
  Space space;
  int8_t* memory;
} Bank;

static Bank banks[CADENCE_MAX_BANKS];

typedef struct {
  const depute_host* host;
  const Blob* blob;       /* all but the constants, perhaps as a copy; see bytes_to_copy */
  const void* whole_blob; /* the blob in the file, including its constants */
  const void* is_emulated;
  int8_t* bank_memory[CADENCE_MAX_BANKS]; /* from the application, or NULL */
  int8_t* spaces[];
} Partition;

static Bank* find_bank(const char* name) {
  for (Bank* bank = banks; bank < banks + CADENCE_MAX_BANKS; ++bank) {
    if (bank->memory && !strcmp(bank->space.name, name)) return bank;
  }
  return NULL;
}

depute_status depute_cadence_set_bank(const char* name, void* memory, size_t size) {
  if (!name || strlen(name) >= sizeof(banks->space.name)) return DEPUTE_INVALID_ARGUMENT;
  Bank* bank = find_bank(name);
  for (int i = 0; !bank && i < CADENCE_MAX_BANKS; ++i) bank = banks[i].memory ? NULL : &banks[i];
  if (!bank) return memory ? DEPUTE_INVALID_ARGUMENT : DEPUTE_OK;
  strcpy(bank->space.name, name);
  bank->space.size = size < INT32_MAX ? (uint32_t)size : INT32_MAX;
  bank->memory = memory;
  return DEPUTE_OK;
}

static depute_status fail_with_name(const depute_host* host, depute_status status,
                                    const char* before, const char* name, const char* after) {
  char message[192] = "";
  strcat(strncat(strcat(message, before), name, 40), after);
  return host->fail(host, status, message);
}

/* The session pointer is only a flag: NULL to run native code, non-NULL to run under QEMU. */
static depute_status open_session(const depute_open_args* args, void** session) {
  *session = NULL;
  for (size_t i = 0; i < args->option_count; ++i) {
    *session = strcmp(args->options[i].value, "xtensa") ? NULL : banks;
  }
  return DEPUTE_OK;
}

static int matches(const depute_value* value, const Space* space) {
  if (value->kind != DEPUTE_TENSOR || value->as.tensor->dtype != DEPUTE_INT8) return 0;
  int64_t count = 1;
  for (int32_t dim = 0; dim < value->as.tensor->rank; ++dim) count *= value->as.tensor->sizes[dim];
  return count == space->size;
}

static const char kMismatch[] = "the blob was compiled for other tensors; export the model again";

/* Returns how many leading bytes of the blob (all but its constants) a partition must copy. Under
 * an operating system, the blob may be in a mapped file that is overwritten later, and the
 * instructions' sizes and offsets are checked only at load. */
static size_t bytes_to_copy(const Blob* blob) {
#if defined(__unix__) || defined(__APPLE__)
  return (size_t)((const char*)(instructions_of(blob) + blob->instruction_count) -
                  (const char*)blob);
#else
  (void)blob;
  return 0;
#endif
}

static depute_status init(const depute_init_args* args, void** handle) {
  const depute_host* host = args->host;
  const Blob* blob = args->blob.data;
  const char* problem = cadence_check(blob, args->blob.size);
  if (problem) return host->fail(host, DEPUTE_INVALID_FILE, problem);
  int fits = *args->output_count == blob->output_count &&
             args->arg_count == blob->input_count + blob->output_count;
  for (size_t i = 0; fits && i < args->arg_count; ++i) {
    fits = matches(args->args[i], &blob->spaces[first_input(blob) + i]);
  }
  if (!fits) return host->fail(host, DEPUTE_INVALID_FILE, kMismatch);

  const size_t size = sizeof(Partition) + space_count(blob) * sizeof(int8_t*);
  const size_t copied = bytes_to_copy(blob);
  Partition* p = host->allocate(host, size + copied);
  if (!p) return host->fail(host, DEPUTE_OUT_OF_MEMORY, "cannot allocate a partition");
  *p = (Partition){.host = host, .blob = blob, .whole_blob = blob, .is_emulated = args->session};
  if (copied) p->blob = memcpy((char*)p + size, blob, copied);
  for (uint32_t i = 0; i < blob->bank_count; ++i) {
    const Space* wanted = &blob->spaces[1 + i];
    const Bank* bank = find_bank(wanted->name);
    if (bank && bank->space.size < wanted->size) {
      host->release(host, p);
      return fail_with_name(host, DEPUTE_INVALID_ARGUMENT, "the bank \"", wanted->name,
                            "\" is smaller than the file plans; export with its real size");
    }
    p->bank_memory[i] = bank ? bank->memory : NULL;
  }
  *handle = p;
  return DEPUTE_OK;
}

static depute_status bind(Partition* p, const depute_execute_args* args) {
  const depute_host* host = args->host;
  const Blob* blob = p->blob;
  p->spaces[0] = (int8_t*)p->whole_blob;
  for (uint32_t i = 1; i < first_input(blob); ++i) {
    p->spaces[i] =
        p->bank_memory[i - 1] ? p->bank_memory[i - 1] : host->scratch(host, blob->spaces[i].size);
    if (!p->spaces[i]) {
      return fail_with_name(host, DEPUTE_OUT_OF_MEMORY, "there is no memory for the bank \"",
                            blob->spaces[i].name, "\"; give the module more, or set the bank");
    }
  }
  for (uint32_t i = first_input(blob); i < space_count(blob); ++i) {
    const depute_value* value = i < first_output(blob) ? args->inputs[i - first_input(blob)]
                                                       : args->outputs[i - first_output(blob)];
    if (!matches(value, &blob->spaces[i])) return host->fail(host, DEPUTE_INVALID_FILE, kMismatch);
    p->spaces[i] = value->as.tensor->data;
  }
  return DEPUTE_OK;
}

static depute_status execute(void* handle, const depute_execute_args* args) {
  Partition* p = handle;
  const depute_host* host = args->host;
  const depute_status status = bind(p, args);
  if (status != DEPUTE_OK) return status;
  if (p->is_emulated) {
    const char* problem = cadence_emulate(p->blob, p->spaces);
    return problem ? host->fail(host, DEPUTE_UNAVAILABLE, problem) : DEPUTE_OK;
  }
  const int profiling = host->profiling(host);
  for (uint32_t i = 0; i < p->blob->instruction_count; ++i) {
    if (DEPUTE_HAS(host, cancelled) && host->cancelled(host)) return DEPUTE_CANCELLED;
    const Instruction* op = &instructions_of(p->blob)[i];
    const uint64_t start = profiling ? host->now_ns(host) : 0;
    cadence_run(op, p->spaces);
    if (!profiling) continue;
    const depute_event event = {sizeof(event), cadence_kind_name(op), i,
                                start,         host->now_ns(host),    0};
    host->event(host, &event);
  }
  return DEPUTE_OK;
}

static void destroy(void* handle) {
  const depute_host* host = ((Partition*)handle)->host;
  host->release(host, handle);
}

static const depute_backend kBackend = {
    .struct_size = sizeof(depute_backend),
    .id = "DeputeCadence",
    .init = init,
    .execute = execute,
    .destroy = destroy,
    .open = open_session,
};
static const depute_backend* const kBackends[] = {&kBackend};
static const depute_option_info kOptions[] = {
    {"engine", DEPUTE_STRING, "native xtensa", "Run the kernels as built here, or under QEMU."}};
static const depute_plugin kPlugin = {
    .struct_size = sizeof(depute_plugin),
    .abi_major = DEPUTE_ABI_MAJOR,
    .abi_minor = DEPUTE_ABI_MINOR,
    .name = "cadence",
    .version = DEPUTE_PLUGIN_VERSION,
    .backends = kBackends,
    .backend_count = 1,
    .options = kOptions,
    .option_count = 1,
};
DEPUTE_PLUGIN(cadence, kPlugin)
