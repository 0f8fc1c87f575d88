/* The C ABI between the depute runtime and its plugins: backends and extra kernels.
 *
 * This header stands alone, and a plugin links nothing from the runtime. All that it needs comes
 * through `depute_host`.
 *
 * Compatibility: a struct that starts with `struct_size` only ever grows at its end. Read a field
 * added after 1.0 only if DEPUTE_HAS says that the other side knows it. The other structs are
 * frozen. No C++ exception may cross this boundary, and the side that allocates frees.
 */
#ifndef DEPUTE_BACKEND_H_
#define DEPUTE_BACKEND_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define DEPUTE_EXTERN extern "C"
#else
#define DEPUTE_EXTERN extern
#endif
#define DEPUTE_API DEPUTE_EXTERN __attribute__((visibility("default")))

/* The major version changes only if built plugins would break. The runtime refuses another. */
#define DEPUTE_ABI_MAJOR 1
#define DEPUTE_ABI_MINOR 0

/* Whether the struct at `p` is long enough to hold `field`. */
#define DEPUTE_HAS(p, field) \
  ((p)->struct_size >= (size_t)((const char*)(&(p)->field + 1) - (const char*)(p)))

#define DEPUTE_MAX_RANK 16

/* This many bytes after the end of any tensor given to a backend, and of its blob and named data,
 * may be read, so that vector code needs no tail. They hold nothing of use. */
#define DEPUTE_OVERREAD 128

typedef int32_t depute_status;
enum {
  DEPUTE_OK = 0,
  DEPUTE_INVALID_FILE = 1,     /* a damaged or foreign file or blob */
  DEPUTE_INVALID_ARGUMENT = 2, /* a wrong input, index or option */
  DEPUTE_UNSUPPORTED = 3,      /* well formed, but not implemented */
  DEPUTE_UNAVAILABLE = 4,      /* a backend, device or library is missing */
  DEPUTE_OUT_OF_MEMORY = 5,
  DEPUTE_BACKEND_FAILED = 6,
  DEPUTE_IO_FAILED = 7,
  DEPUTE_CANCELLED = 8
};

/* Numbered as in the file format and in PyTorch. */
typedef int32_t depute_dtype;
enum {
  DEPUTE_UINT8 = 0,
  DEPUTE_INT8 = 1,
  DEPUTE_INT16 = 2,
  DEPUTE_INT32 = 3,
  DEPUTE_INT64 = 4,
  DEPUTE_FLOAT16 = 5,
  DEPUTE_FLOAT32 = 6,
  DEPUTE_FLOAT64 = 7,
  DEPUTE_COMPLEX64 = 9,
  DEPUTE_BOOL = 11,
  DEPUTE_BFLOAT16 = 15,
  DEPUTE_UINT16 = 27
};

/* A dense, row-major tensor in host memory. The runtime owns the data and the sizes. */
typedef struct depute_tensor {
  void* data;
  const int64_t* sizes;
  int32_t rank;
  depute_dtype dtype;
} depute_tensor;

typedef int32_t depute_kind;
enum {
  DEPUTE_NONE = 0,
  DEPUTE_INT = 1,
  DEPUTE_BOOLEAN = 2, /* in `as.integer`, as 0 or 1 */
  DEPUTE_REAL = 3,
  DEPUTE_TENSOR = 4,
  DEPUTE_STRING = 5,
  DEPUTE_LIST = 6
};

/* One argument of a call. */
typedef struct depute_value {
  depute_kind kind;
  uint32_t length; /* of a string or a list */
  union {
    int64_t integer;
    double real;
    depute_tensor* tensor;
    const char* string; /* UTF-8, with a final NUL that `length` does not count */
    struct depute_value* const* items;
  } as;
} depute_value;

typedef struct depute_bytes {
  const void* data;
  size_t size;
} depute_bytes;

/* A compile spec from the file. */
typedef struct depute_spec {
  const char* key;
  depute_bytes value;
} depute_spec;

/* A run-time option that the application gives to one backend. */
typedef struct depute_option {
  const char* backend; /* the plugin's name */
  const char* key;
  const char* value;
} depute_option;

typedef int32_t depute_log_level;
enum { DEPUTE_LOG_DEBUG = 0, DEPUTE_LOG_INFO = 1, DEPUTE_LOG_WARNING = 2, DEPUTE_LOG_ERROR = 3 };

/* A timed piece of work. */
typedef struct depute_event {
  size_t struct_size;
  const char* name;
  int64_t handle; /* a key of the blob's debug-handle map, or -1 */
  uint64_t start_ns;
  uint64_t end_ns;
  /* What a hardware counter read over this span, or 0. */
#ifdef __cplusplus
  uint64_t count = 0;
#else
  uint64_t count;
#endif
} depute_event;

/* One of the `count` calls of a parallel loop. `thread` is below `depute_host.threads`. */
typedef void (*depute_task)(void* closure, size_t index, size_t thread);

/* The runtime's services. The pointer is the same, and stays valid, from `open` to `close`. Call
 * them only while the runtime is calling you, and only from that thread. */
typedef struct depute_host depute_host;
struct depute_host {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  size_t threads;

  /* Records why the current call fails, and returns `status`: `return host->fail(host, ...)`. */
  depute_status (*fail)(const depute_host*, depute_status status, const char* message);
  void (*log)(const depute_host*, depute_log_level level, const char* message);

  /* Zeroed memory aligned to 64 bytes, or NULL. */
  void* (*allocate)(const depute_host*, size_t size);
  void (*release)(const depute_host*, void* memory);
  /* Aligned memory that lasts until the current call returns, or NULL. Later calls reuse it. */
  void* (*scratch)(const depute_host*, size_t size);

  /* Runs `task` for each index below `count` on the shared pool, and waits. Indices are handed out
   * in order, one at a time, to whichever thread is free; all may run on the caller's. */
  void (*parallel_for)(const depute_host*, size_t count, depute_task task, void* closure);

  /* Finds named data in the file or its weights file. It is read-only and lasts until `close`. */
  depute_status (*named_data)(const depute_host*, const char* key, depute_bytes* found);
  /* Says that a blob or named data has been copied, so that its pages may leave memory. It stays
   * readable. */
  void (*discard)(const depute_host*, depute_bytes data);

  /* Gives an output its sizes for this run. Fails if they do not fit what was planned. */
  depute_status (*resize)(const depute_host*, depute_tensor* output, const int64_t* sizes,
                          int32_t rank);

  /* Nonzero while somebody listens for events. */
  int (*profiling)(const depute_host*);
  uint64_t (*now_ns)(const depute_host*);
  void (*event)(const depute_host*, const depute_event* event);

  /* Nonzero once the application has cancelled this run. It is cheap: ask between the steps of a
   * long `execute`, and return DEPUTE_CANCELLED. */
  int (*cancelled)(const depute_host*);

  /* Nonzero while somebody compares intermediate values with PyTorch's. */
  int (*watching)(const depute_host*);
  /* Shows them a value, which is copied. `handle` is a key of the blob's debug-handle map. The dims
   * may be in another order than PyTorch's. */
  void (*value)(const depute_host*, int64_t handle, const depute_tensor* value);
};

typedef struct depute_open_args {
  size_t struct_size;
  const depute_host* host;
  void* user_data; /* from depute_backend */
  /* Those addressed to this plugin. Refuse a key that you do not know. */
  const depute_option* options;
  size_t option_count;
} depute_open_args;

#define DEPUTE_UNKNOWN_COUNT ((size_t)-1)

typedef struct depute_init_args {
  size_t struct_size;
  const depute_host* host;
  void* session;     /* from `open`; without `open`, the backend's `user_data` */
  depute_bytes blob; /* untrusted; read-only, and valid until `destroy` */
  const depute_spec* specs;
  size_t spec_count;
  const char* method;
  /* The inputs, then the outputs, at their largest sizes and with no data yet. */
  const depute_value* const* args;
  size_t arg_count;
  /* How many of `args` are outputs. Files written by ExecuTorch do not say: there it holds
   * DEPUTE_UNKNOWN_COUNT, and a backend that runs such files sets it from its blob. */
  size_t* output_count;
} depute_init_args;

typedef struct depute_execute_args {
  size_t struct_size;
  const depute_host* host;
  /* Tensors, or numbers computed from sizes or data. Never write to them. Their addresses may
   * change from run to run, and are aligned only for their dtype. */
  const depute_value* const* inputs;
  size_t input_count;
  /* Fill these, after `resize` if their sizes vary. They overlap no input. */
  depute_value* const* outputs;
  size_t output_count;
} depute_execute_args;

/* Calls for one session never overlap; separate sessions may run on separate threads. */
typedef struct depute_backend {
  size_t struct_size;
  const char* id; /* as written in files */
  void* user_data;

  /* Required. Prepares one partition, runs it, frees it. */
  depute_status (*init)(const depute_init_args* args, void** handle);
  depute_status (*execute)(void* handle, const depute_execute_args* args);
  void (*destroy)(void* handle);

  /* Optional. Fails, with the reason, where the backend cannot run. */
  depute_status (*is_available)(const depute_host* host, void* user_data);
  /* Optional. A session is what all partitions of one loaded module share: a device, a workspace,
   * packed weights, the mutable buffers that the backend holds by name. */
  depute_status (*open)(const depute_open_args* args, void** session);
  void (*close)(void* session);
  /* Optional. Restores the mutable buffers that this partition holds. */
  depute_status (*reset)(void* handle, const depute_host* host);
} depute_backend;

typedef struct depute_kernel_args {
  size_t struct_size;
  const depute_host* host;
  void* user_data; /* from depute_kernel */
  /* The operator's arguments in the order of its schema, then its outputs. Ignore any after. */
  depute_value* const* args;
  size_t arg_count;
} depute_kernel_args;

typedef struct depute_kernel {
  size_t struct_size;
  const char* name; /* of the out variant: "mylib::scale.out" for the operator mylib::scale */
  void* user_data;
  depute_status (*run)(const depute_kernel_args* args);
} depute_kernel;

/* It and all that it points to must last as long as the process. */
typedef struct depute_plugin {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  const char* name;
  const char* version;
  const depute_backend* const* backends;
  size_t backend_count;
  const depute_kernel* const* kernels;
  size_t kernel_count;
} depute_plugin;

/* Defines a plugin's entry points, given its name and its `depute_plugin` variable. A program that
 * links the plugin calls `depute_register_plugin(depute_NAME_plugin())`; the runtime looks up
 * `depute_plugin_entry` in a shared library. That one is weak, so that several plugins can be
 * linked into one program. */
#define DEPUTE_PLUGIN(name, description)                                                  \
  DEPUTE_API const depute_plugin* depute_##name##_plugin(void) { return &(description); } \
  DEPUTE_API __attribute__((weak)) const depute_plugin* depute_plugin_entry(void) {       \
    return &(description);                                                                \
  }

#endif /* DEPUTE_BACKEND_H_ */
