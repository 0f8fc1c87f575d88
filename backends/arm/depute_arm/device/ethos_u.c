/* Passes the command streams of Vela, Arm's Ethos-U compiler, to Arm's driver. This code needs no
 * heap and no operating system. */
#include <ethosu_driver.h>
#include <pmu_ethosu.h>
#include <stdbool.h>
#include <string.h>

#include "depute_ethos_u.h"

enum { BLOCK_HEADER = 32, ALIGNMENT = 16, PORT_RANK = 6, PORT_BYTES = 36, TAIL_BYTES = 16 };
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
  size_t fast_size;
} partition;

/* Where an input or an output lies in the scratch memory. */
typedef struct {
  size_t offset;
  size_t size;
} port;

static const struct {
  enum ethosu_pmu_event_type type;
  const char* name;
} counters[] = {
    {ETHOSU_PMU_NPU_ACTIVE, "ethos-u.npu_active"},
    {ETHOSU_PMU_MAC_ACTIVE, "ethos-u.mac_active"},
#ifdef ETHOSU85
    {ETHOSU_PMU_SRAM_RD_DATA_BEAT_RECEIVED, "ethos-u.sram_read_beats"},
    {ETHOSU_PMU_EXT_RD_DATA_BEAT_RECEIVED, "ethos-u.ext_read_beats"},
#else
    {ETHOSU_PMU_AXI0_RD_DATA_BEAT_RECEIVED, "ethos-u.axi0_read_beats"},
    {ETHOSU_PMU_AXI1_RD_DATA_BEAT_RECEIVED, "ethos-u.axi1_read_beats"},
#endif
};
enum { COUNTERS = sizeof counters / sizeof *counters };
#define COUNTER_MASK (ETHOSU_PMU_CCNT_Msk | ((1u << COUNTERS) - 1))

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
  /* depute's blobs record the fast scratch size after the weights. ExecuTorch's blobs do not. */
  if (b[WEIGHT_DATA].size >= TAIL_BYTES) {
    const char* tail = (const char*)b[WEIGHT_DATA].data + b[WEIGHT_DATA].size - TAIL_BYTES;
    if (!memcmp(tail, "dpU1", 4)) p.fast_size = read_u32(tail, 4);
  }

  const size_t inputs = read_u32(b[INPUTS].data, 0), outputs = read_u32(b[OUTPUTS].data, 0);
  if (*args->output_count == DEPUTE_UNKNOWN_COUNT) *args->output_count = outputs;
  if (args->arg_count != inputs + outputs || *args->output_count != outputs ||
      !match_ports(&p, INPUTS, args->args) || !match_ports(&p, OUTPUTS, args->args + inputs)) {
    return host->fail(host, DEPUTE_INVALID_FILE,
                      "the blob's inputs and outputs are not the call's");
  }
  *handle = host->allocate(host, sizeof p);
  if (!*handle) return host->fail(host, DEPUTE_OUT_OF_MEMORY, "no memory for an Ethos-U partition");
  memcpy(*handle, &p, sizeof p);
  return DEPUTE_OK;
}

static void start_counters(struct ethosu_driver* driver) {
  ETHOSU_PMU_Enable(driver);
  for (uint32_t i = 0; i < COUNTERS; ++i) ETHOSU_PMU_Set_EVTYPER(driver, i, counters[i].type);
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
    event.name = counters[i].name;
    event.count = ETHOSU_PMU_Get_EVCNTR(driver, i);
    host->event(host, &event);
  }
}

static depute_status invoke(const partition* p, struct ethosu_driver* driver, char* scratch) {
  const depute_host* host = p->host;
  if (p->fast_size > driver->fast_memory_size) {
    return host->fail(host, DEPUTE_OUT_OF_MEMORY,
                      "ethosu_init got too little fast memory for this memory_mode. Give it the "
                      "SRAM in the export's report, or export with a smaller arena_cache_size");
  }
  const depute_bytes commands = p->blocks[COMMANDS], weights = p->blocks[WEIGHT_DATA];
  uint64_t bases[REGIONS] = {(uintptr_t)weights.data, (uintptr_t)scratch, driver->fast_memory};
  const size_t sizes[REGIONS] = {weights.size, p->scratch_size, driver->fast_memory_size};

  /* Powering up resets the NPU and its counters, so the power must be on before they are set. */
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
  if (!failed) return DEPUTE_OK;
  return host->fail(host, DEPUTE_BACKEND_FAILED,
                    "the Ethos-U driver failed. See its log, and check that the file was exported "
                    "for this chip and lies where the NPU can read it");
}

static depute_status execute(void* handle, const depute_execute_args* args) {
  const partition* p = handle;
  const depute_host* host = p->host;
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
  struct ethosu_driver* driver = ethosu_reserve_driver();
  if (!driver) return host->fail(host, DEPUTE_UNAVAILABLE, "there is no NPU; call ethosu_init");
  const depute_status status = invoke(p, driver, scratch);
  ethosu_release_driver(driver);
  for (size_t i = 0; status == DEPUTE_OK && i < args->output_count; ++i) {
    const port place = port_at(p, OUTPUTS, i);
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
    .version = "0.1.0",
    .backends = backends,
    .backend_count = 1,
};

DEPUTE_PLUGIN(arm, plugin)
