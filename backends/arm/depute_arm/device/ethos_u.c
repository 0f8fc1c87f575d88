/* Passes the command streams of Vela, Arm's Ethos-U compiler, to Arm's driver. This code needs no
 * heap and no operating system. */
#include <ethosu_driver.h>
#include <stdbool.h>
#include <string.h>

#include "depute_ethos_u.h"

/* The header's name depends on the driver's version. */
#if __has_include(<ethosu_pmu_funcs.h>)
#include <ethosu_pmu_funcs.h>
#else
#include <pmu_ethosu.h>
#endif

enum { BLOCK_HEADER = 32, ALIGNMENT = 16, PORT_RANK = 6, PORT_BYTES = 36, RECORD_BYTES = 16 };
/* A command stream addresses memory by offsets into these regions. */
enum { WEIGHTS, SCRATCH, FAST_SCRATCH, REGIONS };
/* A blob is a sequence of named blocks, between a start marker and an end marker. */
enum { COMMANDS, WEIGHT_DATA, SCRATCH_SIZE, INPUTS, OUTPUTS, BLOCKS };
static const char block_names[BLOCKS][16] = {"cmd_data", "weight_data", "scratch_size", "inputs",
                                             "outputs"};

typedef struct {
  const depute_host* host;
  depute_bytes blocks[BLOCKS];
  size_t scratch_size;
  size_t fast_size;      /* the fewest bytes of fast memory (SRAM) that the commands need */
  size_t fast_limit;     /* an upper bound on that need, if the file gives no exact size */
  const char* axi_ports; /* the AXI port, 0 or 1, that Vela assumed for each region, or NULL */
} partition;

/* Where an input or an output lies in the scratch memory. */
typedef struct {
  size_t offset;
  size_t size;
} port;

typedef struct {
  enum ethosu_pmu_event_type type;
  const char* name;
} counter;

enum { COUNTERS = 4 };
/* Selects the event counters (the low bits) and the cycle counter (the top bit). */
#define COUNTER_MASK (1u << 31 | ((1u << COUNTERS) - 1))

/* An error message that is built from parts, since firmware may have no snprintf. */
typedef struct {
  char text[512];
  size_t size;
} message;

static void append(message* m, const char* text) {
  while (*text && m->size < sizeof m->text - 1) m->text[m->size++] = *text++;
}

__attribute__((weak)) int depute_ethos_u_flush_cache(const void* data, size_t size) {
#if defined(__ARM_ARCH_PROFILE) && __ARM_ARCH_PROFILE == 'M'
  enum { CACHE_LINE = 32, CCR_DATA_CACHE = 1 << 16, CONTROL_UNPRIVILEGED = 1 };
  volatile uint32_t* const ccr = (volatile uint32_t*)0xe000ed14;
  volatile uint32_t* const dccimvac = (volatile uint32_t*)0xe000ef70;
  uint32_t control, exception;
  __asm__ volatile("mrs %0, control\n mrs %1, ipsr" : "=r"(control), "=r"(exception));
  /* Accessing CCR or DCCIMVAC faults in an unprivileged thread. Handlers are always privileged. */
  if (control & CONTROL_UNPRIVILEGED && !exception) return 0;
  __asm__ volatile("dsb" : : : "memory");
  if (!size || !(*ccr & CCR_DATA_CACHE)) return 1;
  const uintptr_t last = ((uintptr_t)data + size - 1) / CACHE_LINE;
  for (uintptr_t line = (uintptr_t)data / CACHE_LINE; line <= last; ++line)
    *dccimvac = line * CACHE_LINE;
  __asm__ volatile("dsb\n isb" : : : "memory");
  return 1;
#else
  (void)data, (void)size;
  return 0;
#endif
}

static uint32_t read_u32(const void* data, size_t offset) {
  uint32_t value;
  memcpy(&value, (const char*)data + offset, sizeof value);
  return value;
}

static bool read_blocks(depute_bytes blob, depute_bytes* blocks) {
  const char* at = blob.data;
  size_t left = blob.size;
  if (left < BLOCK_HEADER || left % ALIGNMENT || memcmp(at, "vela_bin_stream", 16)) return false;
  for (size_t size = 0;;) {
    const size_t stride = BLOCK_HEADER + (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
    at += stride;
    left -= stride;
    if (left < BLOCK_HEADER) return false;
    if (!memcmp(at, "vela_end_stream", 16)) return left == BLOCK_HEADER;
    size = read_u32(at, 16);
    int kind = 0;
    while (kind < BLOCKS && memcmp(at, block_names[kind], 16)) ++kind;
    /* A nonzero word after the size marks a block whose data is outside the blob: unsupported. */
    if (kind == BLOCKS || size > left - BLOCK_HEADER || read_u32(at, 20)) return false;
    blocks[kind] = (depute_bytes){at + BLOCK_HEADER, size};
  }
}

static bool is_port_list(depute_bytes block) {
  return block.size % PORT_BYTES == 4 && read_u32(block.data, 0) == block.size / PORT_BYTES;
}

/* Reads an entry of the INPUTS or OUTPUTS block. The size is 0 if the entry is out of bounds. */
static port port_at(const partition* p, int block, size_t index) {
  const char* fields = (const char*)p->blocks[block].data + 4 + index * PORT_BYTES;
  const uint32_t offset = read_u32(fields, 28);
  uint64_t size = 1;
  /* Multiplies the dims and the element size, which is stored right after them. */
  for (size_t i = 0; i <= PORT_RANK && size <= p->scratch_size; ++i)
    size *= read_u32(fields, 4 * i);
  const bool fits = read_u32(fields, 32) == SCRATCH && size + offset <= p->scratch_size;
  return (port){offset, fits ? (size_t)size : 0};
}

static bool matches_port(const depute_value* value, port place) {
  if (value->kind != DEPUTE_TENSOR || !place.size) return false;
  const depute_tensor* tensor = value->as.tensor;
  size_t size = tensor->dtype == DEPUTE_INT32                                  ? 4
                : tensor->dtype == DEPUTE_INT16                                ? 2
                : tensor->dtype <= DEPUTE_INT8 || tensor->dtype == DEPUTE_BOOL ? 1
                                                                               : 0;
  for (int32_t i = 0; i < tensor->rank; ++i) size *= (size_t)tensor->sizes[i];
  return size == place.size;
}

static bool match_ports(const partition* p, int block, const depute_value* const* values) {
  for (size_t i = 0; i < read_u32(p->blocks[block].data, 0); ++i) {
    if (!matches_port(values[i], port_at(p, block, i))) return false;
  }
  return true;
}

/* depute's exporter appends fixed-size records to the weights, each a magic and a payload. Returns
 * the payload of the record at `position` from the end (1 is the last), or NULL if that record does
 * not start with `magic`. */
static const char* record_at(depute_bytes weights, size_t position, const char* magic) {
  if (weights.size < position * RECORD_BYTES) return NULL;
  const char* record = (const char*)weights.data + weights.size - position * RECORD_BYTES;
  return memcmp(record, magic, 4) ? NULL : record + 4;
}

static bool skip_prefix(depute_bytes* text, const char* prefix) {
  const char* at = text->data;
  size_t size = 0;
  for (; prefix[size]; ++size) {
    if (size == text->size || at[size] != prefix[size]) return false;
  }
  *text = (depute_bytes){at + size, text->size - size};
  return true;
}

/* Reads the memory mode from the Vela command-line flags that ExecuTorch stores in its files. Only
 * the modes in Arm's standard configuration are recognized. */
static void read_vela_flags(partition* p, depute_bytes flags) {
  while (flags.size && !skip_prefix(&flags, "--memory-mode="))
    flags = (depute_bytes){(const char*)flags.data + 1, flags.size - 1};
  if (skip_prefix(&flags, "Sram_Only")) {
    p->axi_ports = "\0\0\0";
  } else if (skip_prefix(&flags, "Shared_Sram")) {
    p->axi_ports = "\1\0\0";
  } else if (skip_prefix(&flags, "Dedicated_Sram")) {
    p->axi_ports = "\1\1\0";
    p->fast_size = 1;
    p->fast_limit = skip_prefix(&flags, "_256KB")   ? 256 * 1024
                    : skip_prefix(&flags, "_512KB") ? 512 * 1024
                                                    : 384 * 1024;
  }
}

/* Finds how Vela expected the NPU's memory to be laid out. A file from depute has this in records
 * after the weights. A file from ExecuTorch has it in a compile spec. */
static void read_memory_mode(partition* p, const depute_init_args* args) {
  const char* fast = record_at(p->blocks[WEIGHT_DATA], 1, "dpU1");
  if (fast) {
    p->fast_size = read_u32(fast, 0);
    p->axi_ports = record_at(p->blocks[WEIGHT_DATA], 2, "dpP1");
    return;
  }
  for (size_t i = 0; i < args->spec_count; ++i) {
    if (!strcmp(args->specs[i].key, "compile_flags")) read_vela_flags(p, args->specs[i].value);
  }
}

#ifdef ETHOSU_MULTI_VARIANT
/* Reserves an NPU of the family and size that the commands were compiled for. */
static depute_status reserve(const partition* p, struct ethosu_driver** driver) {
  static const char* const families[] = {"u55-", "u65-", "u85-"};
  static const char* const sizes[] = {"32", "64", "128", "256", "512", "1024", "2048"};
  enum { FAMILIES = sizeof families / sizeof *families, SIZES = sizeof sizes / sizeof *sizes };
  enum { LEAST_LOG2_MACS = 5 };
  const depute_bytes commands = p->blocks[COMMANDS];
  uint32_t product, log2_macs;
  if (ethosu_get_product_config_from_cop_data(commands.data, (int)commands.size, &product,
                                              &log2_macs) ||
      product >= FAMILIES || log2_macs - LEAST_LOG2_MACS >= SIZES) {
    return p->host->fail(p->host, DEPUTE_INVALID_FILE, "the blob's commands name no known NPU");
  }
  if ((*driver = ethosu_reserve_driver_ex(product, log2_macs))) return DEPUTE_OK;
  message m = {0};
  append(&m, "the file is for an ethos-");
  append(&m, families[product]);
  append(&m, sizes[log2_macs - LEAST_LOG2_MACS]);
  append(&m, ", but the driver has none. Call ethosu_init_ex for it, or export for another chip");
  return p->host->fail(p->host, DEPUTE_UNAVAILABLE, m.text);
}
#else
static depute_status reserve(const partition* p, struct ethosu_driver** driver) {
  if ((*driver = ethosu_reserve_driver())) return DEPUTE_OK;
  return p->host->fail(p->host, DEPUTE_UNAVAILABLE, "there is no NPU; call ethosu_init");
}
#endif

static depute_status init(const depute_init_args* args, void** handle) {
  const depute_host* host = args->host;
  partition p = {.host = host};
  const depute_bytes* b = p.blocks;
  if (!read_blocks(args->blob, p.blocks) || b[COMMANDS].size < 4 ||
      memcmp(b[COMMANDS].data, "COP1", 4) || !b[WEIGHT_DATA].data || b[SCRATCH_SIZE].size != 4 ||
      !is_port_list(b[INPUTS]) || !is_port_list(b[OUTPUTS])) {
    return host->fail(host, DEPUTE_INVALID_FILE, "the blob is damaged, or is not Vela's");
  }
  if ((uintptr_t)args->blob.data % ALIGNMENT) {
    return host->fail(host, DEPUTE_INVALID_ARGUMENT, "the NPU needs the file aligned to 16 bytes");
  }
  p.scratch_size = read_u32(b[SCRATCH_SIZE].data, 0);
  read_memory_mode(&p, args);

  const size_t inputs = read_u32(b[INPUTS].data, 0), outputs = read_u32(b[OUTPUTS].data, 0);
  if (*args->output_count == DEPUTE_UNKNOWN_COUNT) *args->output_count = outputs;
  if (args->arg_count != inputs + outputs || *args->output_count != outputs ||
      !match_ports(&p, INPUTS, args->args) || !match_ports(&p, OUTPUTS, args->args + inputs)) {
    return host->fail(host, DEPUTE_INVALID_FILE,
                      "the blob's inputs and outputs are not the call's");
  }
#ifdef ETHOSU_MULTI_VARIANT
  /* Fail at load, not in the first run, so the runtime can try the file's next compiled variant. */
  struct ethosu_driver* driver;
  const depute_status status = reserve(&p, &driver);
  if (status != DEPUTE_OK) return status;
  ethosu_release_driver(driver);
#endif
  *handle = host->allocate(host, sizeof p);
  if (!*handle) return host->fail(host, DEPUTE_OUT_OF_MEMORY, "no memory for an Ethos-U partition");
  memcpy(*handle, &p, sizeof p);
  /* A file copied to RAM may still be in the cache. The file is read-only, so flush only once. */
  if (!depute_ethos_u_flush_cache(args->blob.data, args->blob.size)) {
    host->log(host, DEPUTE_LOG_WARNING,
              "the Ethos-U backend cannot flush the data cache from this task, so the NPU's data "
              "may be stale. Run in privileged mode, or define depute_ethos_u_flush_cache");
  }
  return DEPUTE_OK;
}

/* Returns the performance event for counter `index`. The U85 names its memory events differently
 * from the other chips, and a driver built for one chip declares only that chip's names. */
static counter counter_at(const struct ethosu_driver* driver, uint32_t index) {
  static const counter common[] = {{ETHOSU_PMU_NPU_ACTIVE, "ethos-u.npu_active"},
                                   {ETHOSU_PMU_MAC_ACTIVE, "ethos-u.mac_active"}};
#if defined(ETHOSU_MULTI_VARIANT) || defined(ETHOSU85)
  static const counter u85[] = {{ETHOSU_PMU_SRAM_RD_DATA_BEAT_RECEIVED, "ethos-u.sram_read_beats"},
                                {ETHOSU_PMU_EXT_RD_DATA_BEAT_RECEIVED, "ethos-u.ext_read_beats"}};
#endif
#if defined(ETHOSU_MULTI_VARIANT) || !defined(ETHOSU85)
  static const counter axi[] = {{ETHOSU_PMU_AXI0_RD_DATA_BEAT_RECEIVED, "ethos-u.axi0_read_beats"},
                                {ETHOSU_PMU_AXI1_RD_DATA_BEAT_RECEIVED, "ethos-u.axi1_read_beats"}};
#endif
  (void)driver;
#if defined(ETHOSU_MULTI_VARIANT)
  const counter* reads = driver->dev.caps.product == ETHOSU_PRODUCT_U85 ? u85 : axi;
#elif defined(ETHOSU85)
  const counter* reads = u85;
#else
  const counter* reads = axi;
#endif
  return index < 2 ? common[index] : reads[index - 2];
}

static void start_counters(struct ethosu_driver* driver) {
  ETHOSU_PMU_Enable(driver);
  for (uint32_t i = 0; i < COUNTERS; ++i)
    ETHOSU_PMU_Set_EVTYPER(driver, i, counter_at(driver, i).type);
  ETHOSU_PMU_CYCCNT_Reset(driver);
  ETHOSU_PMU_EVCNTR_ALL_Reset(driver);
  ETHOSU_PMU_CNTR_Enable(driver, COUNTER_MASK);
}

static void report_counters(const depute_host* host, struct ethosu_driver* driver, uint64_t start) {
  ETHOSU_PMU_CNTR_Disable(driver, COUNTER_MASK);
  depute_event event = {sizeof event, "ethos-u.cycles",   -1,
                        start,        host->now_ns(host), ETHOSU_PMU_Get_CCNTR(driver)};
  host->event(host, &event);
  for (uint32_t i = 0; i < COUNTERS; ++i) {
    event.name = counter_at(driver, i).name;
    event.count = ETHOSU_PMU_Get_EVCNTR(driver, i);
    host->event(host, &event);
  }
}

/* Reports a driver failure with advice, since the driver gives no cause. One cause is a bus error:
 * the driver's region settings choose an AXI port that does not reach the memory. The backend
 * neither changes those settings nor demands the ones that Vela assumed, because only the firmware
 * knows which ports reach which memory. */
static depute_status driver_failed(const partition* p) {
  static const char* const settings[REGIONS][2] = {
      {"NPU_QCONFIG=1 NPU_REGIONCFG_0=1", "NPU_QCONFIG=2 NPU_REGIONCFG_0=3"},
      {" NPU_REGIONCFG_1=0", " NPU_REGIONCFG_1=2"},
      {" NPU_REGIONCFG_2=1", " NPU_REGIONCFG_2=3"}};
  message m = {0};
  append(&m,
         "the Ethos-U driver failed. See its log, and check that the file was exported for "
         "this chip. After a bus error, put the file and the module's memory where the file's "
         "memory_mode expects them, and build the driver with ");
  if (p->axi_ports) {
    for (int i = 0; i < REGIONS; ++i) append(&m, settings[i][p->axi_ports[i] != 0]);
  } else {
    append(&m, "that mode's NPU_QCONFIG and NPU_REGIONCFG settings");
  }
  return p->host->fail(p->host, DEPUTE_BACKEND_FAILED, m.text);
}

static depute_status invoke(partition* p, struct ethosu_driver* driver, char* scratch) {
  const depute_host* host = p->host;
  if (p->fast_size > driver->fast_memory_size) {
    return host->fail(host, DEPUTE_OUT_OF_MEMORY,
                      "ethosu_init got too little fast memory for this memory_mode. Give it the "
                      "SRAM in the export's report, or export with a smaller arena_cache_size");
  }
  if (p->fast_limit > driver->fast_memory_size) {
    host->log(host, DEPUTE_LOG_WARNING,
              "ethosu_init got less fast memory than this file's Dedicated_Sram mode may use, so "
              "the NPU may write past it. Give it at least the SRAM in Vela's summary");
    p->fast_limit = 0; /* warns once */
  }
  const depute_bytes commands = p->blocks[COMMANDS], weights = p->blocks[WEIGHT_DATA];
  uint64_t bases[REGIONS] = {(uintptr_t)weights.data, (uintptr_t)scratch, driver->fast_memory};
  const size_t sizes[REGIONS] = {weights.size, p->scratch_size, driver->fast_memory_size};

  /* Flush so that the NPU sees the inputs, and so that no dirty cache line later overwrites the
   * NPU's results. The driver's own cache hooks are not used for this: they do nothing by default,
   * and the firmware may already define them. */
  depute_ethos_u_flush_cache(scratch, p->scratch_size);
  depute_ethos_u_flush_cache((const void*)(uintptr_t)driver->fast_memory, driver->fast_memory_size);

  /* Powering up resets the NPU and its counters, so power up before configuring the counters. */
  const bool profiling = host->profiling(host) && !ethosu_request_power(driver);
  if (profiling) start_counters(driver);
  const uint64_t start = profiling ? host->now_ns(host) : 0;
  const int failed =
      ethosu_invoke_v3(driver, commands.data, (int)commands.size, bases, sizes, REGIONS, NULL);
  if (profiling) {
    if (!failed) report_counters(host, driver, start);
    ETHOSU_PMU_Disable(driver);
    ethosu_release_power(driver);
  }
  return failed ? driver_failed(p) : DEPUTE_OK;
}

static depute_status execute(void* handle, const depute_execute_args* args) {
  partition* p = handle;
  const depute_host* host = p->host;
  /* The runtime aligns each allocation to 64 bytes, so no other data shares these cache lines. */
  char* scratch = host->scratch(host, p->scratch_size);
  if (!scratch) return host->fail(host, DEPUTE_OUT_OF_MEMORY, "no memory for the NPU's scratch");
  if (!match_ports(p, INPUTS, args->inputs) ||
      !match_ports(p, OUTPUTS, (const depute_value* const*)args->outputs)) {
    return host->fail(host, DEPUTE_INVALID_ARGUMENT, "a tensor's size is not the compiled one");
  }
  for (size_t i = 0; i < args->input_count; ++i) {
    const port place = port_at(p, INPUTS, i);
    memcpy(scratch + place.offset, args->inputs[i]->as.tensor->data, place.size);
  }
  struct ethosu_driver* driver = NULL;
  depute_status status = reserve(p, &driver);
  if (status != DEPUTE_OK) return status;
  status = invoke(p, driver, scratch);
  ethosu_release_driver(driver);
  for (size_t i = 0; status == DEPUTE_OK && i < args->output_count; ++i) {
    const port place = port_at(p, OUTPUTS, i);
    /* The CPU may have prefetched these lines while the NPU ran. They are clean, but stale. */
    depute_ethos_u_flush_cache(scratch + place.offset, place.size);
    memcpy(args->outputs[i]->as.tensor->data, scratch + place.offset, place.size);
  }
  return status;
}

static void destroy(void* handle) {
  const depute_host* host = ((partition*)handle)->host;
  host->release(host, handle);
}

static const depute_backend backend = {
    .struct_size = sizeof backend,
    .id = "EthosUBackend",
    .init = init,
    .execute = execute,
    .destroy = destroy,
};
static const depute_backend* const backends[] = {&backend};
static const depute_plugin plugin = {
    .struct_size = sizeof plugin,
    .abi_major = DEPUTE_ABI_MAJOR,
    .abi_minor = DEPUTE_ABI_MINOR,
    .name = "arm",
    .version = "0.2.0",
    .backends = backends,
    .backend_count = 1,
};

DEPUTE_PLUGIN(arm, plugin)
