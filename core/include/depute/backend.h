/* The C ABI between the depute runtime and its plugins, which provide backends and extra kernels.
 * This header stands alone, and a plugin links nothing from the runtime: the runtime's services
 * come through `depute_host`. backend.hpp adds optional helpers for C++.
 *
 * A backend runs partitions, the subgraphs that were delegated to it at export. The model file
 * holds each partition as a blob in the backend's own format. For each loaded model, the runtime
 * calls `open` once, then `init`, `execute` (once per run) and `destroy` for each partition, and
 * finally `close`.
 *
 * Compatibility: a struct that starts with `struct_size` only ever grows at its end, and the other
 * structs never change. Check with DEPUTE_HAS before reading a field that was added after ABI 1.0.
 * No C++ exception may cross this boundary, and memory is freed by the side that allocated it. */
#ifndef DEPUTE_BACKEND_H_
#define DEPUTE_BACKEND_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
#define DEPUTE_EXTERN extern "C"
#else
#define DEPUTE_EXTERN extern
#endif
#ifdef _WIN32
#define DEPUTE_API DEPUTE_EXTERN __declspec(dllexport)
#define DEPUTE_WEAK __inline
#else
#define DEPUTE_API DEPUTE_EXTERN __attribute__((visibility("default")))
#define DEPUTE_WEAK __attribute__((weak))
#endif

/* The runtime refuses a plugin of another major version. That version changes only when plugins
 * that are already built would break. */
#define DEPUTE_ABI_MAJOR 1
#define DEPUTE_ABI_MINOR 2

/* Marks a field that was appended to a struct, so that an initializer in C++ may leave it out. */
#ifdef __cplusplus
#define DEPUTE_APPENDED = {}
#else
#define DEPUTE_APPENDED
#endif

/* Whether the struct at `p` is long enough to hold `field`. */
#define DEPUTE_HAS(p, field) \
  ((p)->struct_size >= (size_t)((const char*)(&(p)->field + 1) - (const char*)(p)))

#define DEPUTE_MAX_RANK 16

/* A backend may read this many bytes past the end of a tensor, a blob or named data, so vector code
 * needs no scalar tail. The values of those bytes are unspecified. */
#define DEPUTE_OVERREAD 128

typedef int32_t depute_status;
enum {
  DEPUTE_OK = 0,
  DEPUTE_INVALID_FILE = 1,     /* a damaged or foreign file or blob */
  DEPUTE_INVALID_ARGUMENT = 2, /* a wrong input, index or option */
  DEPUTE_UNSUPPORTED = 3,      /* well formed, but not implemented */
  DEPUTE_UNAVAILABLE = 4,      /* a backend, device or library is missing or incompatible */
  DEPUTE_OUT_OF_MEMORY = 5,
  DEPUTE_BACKEND_FAILED = 6,
  DEPUTE_IO_FAILED = 7,
  DEPUTE_CANCELLED = 8
};

/* Element types, numbered as in the file format and in PyTorch. */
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

/* Which member of `depute_value.as` is in use. */
typedef int32_t depute_kind;
enum {
  DEPUTE_NONE = 0,
  DEPUTE_INT = 1,
  DEPUTE_BOOLEAN = 2, /* in `as.integer`, as 0 or 1 */
  DEPUTE_REAL = 3,
  DEPUTE_TENSOR = 4,
  DEPUTE_STRING = 5,
  DEPUTE_LIST = 6,
  DEPUTE_DEVICE_TENSOR = 7 /* only in depute.h's `depute_argument`; a plugin never sees it */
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

/* A compile spec: a setting that the partitioner stored in the file beside the blob. */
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

/* Declares a run-time option. The runtime refuses other keys and values before it calls `open`. */
typedef struct depute_option_info {
  const char* key;
  /* DEPUTE_STRING, DEPUTE_INT (decimal digits), or DEPUTE_BOOLEAN ("true" or "false"). */
  depute_kind kind;
  const char* choices; /* the only values allowed, with spaces between them, or NULL */
  const char* help;
} depute_option_info;

typedef int32_t depute_log_level;
enum { DEPUTE_LOG_DEBUG = 0, DEPUTE_LOG_INFO = 1, DEPUTE_LOG_WARNING = 2, DEPUTE_LOG_ERROR = 3 };

/* A profiling event, such as the execution of one operator. */
typedef struct depute_event {
  size_t struct_size;
  const char* name;
  int64_t handle; /* the op's key in the debug-handle map from the backend's compiler, or -1 */
  uint64_t start_ns;
  uint64_t end_ns;
  /* The reading of a hardware counter, such as cycles, over this time span, or 0. */
  uint64_t count DEPUTE_APPENDED;
} depute_event;

/* The body of a parallel loop. `thread` identifies the worker, and is less than `threads`. */
typedef void (*depute_task)(void* closure, size_t index, size_t thread);

/* The runtime's services. A backend gets the same pointer from `open` to `close`. Call these
 * functions only while the runtime is calling the plugin, and only from the calling thread. */
typedef struct depute_host depute_host;
struct depute_host {
  size_t struct_size;
  uint32_t abi_major;
  uint32_t abi_minor;
  size_t threads;

  /* Records why the current call fails, and returns `status`: `return host->fail(host, ...)`. */
  depute_status (*fail)(const depute_host*, depute_status status, const char* message);
  void (*log)(const depute_host*, depute_log_level level, const char* message);

  /* Returns zeroed memory that is aligned to 64 bytes, or NULL. Free it with `release`. */
  void* (*allocate)(const depute_host*, size_t size);
  void (*release)(const depute_host*, void* memory);
  /* Returns aligned memory that is valid until the plugin returns to the runtime, or NULL. */
  void* (*scratch)(const depute_host*, size_t size);

  /* Runs `task` for each index below `count` on the runtime's thread pool, and waits. Each free
   * thread takes the next index in order. The calling thread may end up running every index. */
  void (*parallel_for)(const depute_host*, size_t count, depute_task task, void* closure);

  /* Finds named data: bytes, such as a weight, that are stored under a key in the model file or its
   * weights file. The bytes are read-only, and valid until `close`. */
  depute_status (*named_data)(const depute_host*, const char* key, depute_bytes* found);
  /* Hints that a blob or named data was copied, so it may be paged out. It stays readable. */
  void (*discard)(const depute_host*, depute_bytes data);

  /* Sets an output's sizes for this run. Fails if they do not fit the memory planned at export. */
  depute_status (*resize)(const depute_host*, depute_tensor* output, const int64_t* sizes,
                          int32_t rank);

  /* `profiling` returns nonzero while the application is profiling. The backend should then time
   * its work with `now_ns`, and report each span with `event`. */
  int (*profiling)(const depute_host*);
  uint64_t (*now_ns)(const depute_host*);
  void (*event)(const depute_host*, const depute_event* event);

  /* Returns nonzero once the application has cancelled this run. The call is cheap, so poll it
   * between the operators of a long `execute`, and then return DEPUTE_CANCELLED. */
  int (*cancelled)(const depute_host*);

  /* Returns nonzero while a debugging tool is comparing intermediate tensors with PyTorch's. */
  int (*watching)(const depute_host*);
  /* Passes an intermediate tensor to that tool, which copies it. `handle` is the op's key in the
   * debug-handle map, or -1. The dims may be in another order than PyTorch's. */
  void (*value)(const depute_host*, int64_t handle, const depute_tensor* value);

  /* Since ABI 1.2. Creates and returns the folder in which the plugin with this name may keep
   * compiled models between loads, or returns NULL if there is none. Processes share the folder, so
   * write each file under a temporary name and then rename it. The text is valid until `close`. */
  const char* (*cache_folder)(const depute_host*, const char* plugin)DEPUTE_APPENDED;
};

typedef struct depute_open_args {
  size_t struct_size;
  const depute_host* host;
  void* user_data; /* from depute_backend */
  /* This plugin's options. If the plugin declares none, `open` must itself refuse unknown keys. */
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
  const char* method; /* the model's method that holds this partition, such as "forward" */
  /* The inputs and then the outputs, with their sizes at the upper bounds and no data yet. */
  const depute_value* const* args;
  size_t arg_count;
  /* How many of `args` are outputs. Files written by ExecuTorch do not record this, so the count is
   * DEPUTE_UNKNOWN_COUNT, and a backend that runs such files must set it from its blob. */
  size_t* output_count;
} depute_init_args;

typedef struct depute_execute_args {
  size_t struct_size;
  const depute_host* host;
  /* The inputs are read-only tensors, or numbers computed from sizes or data. A tensor may move
   * between runs, and is aligned only for its dtype. */
  const depute_value* const* inputs;
  size_t input_count;
  /* The backend fills the outputs, after `resize` if their sizes vary. They overlap no input. */
  depute_value* const* outputs;
  size_t output_count;

  /* Since ABI 1.2. NULL unless `depute_backend.memory` is set. One entry for each input and then
   * each output: the tensor's device buffer, or NULL if the tensor is in host memory. An output's
   * buffer has room for the output at its largest sizes, and must be filled when `execute`
   * returns. */
  void* const* buffers DEPUTE_APPENDED;
} depute_execute_args;

/* Memory on a backend's device. A buffer holds a dense, row-major tensor, as host memory would. It
 * may outlive its session, and may be passed to a partition of another session. */
typedef struct depute_device_memory {
  size_t struct_size;
  depute_status (*allocate)(void* session, const depute_host* host, size_t size, void** buffer);
  void (*release)(void* buffer);
  /* These copy the buffer's first `size` bytes, and return when they are done. */
  depute_status (*upload)(void* buffer, const depute_host* host, const void* from, size_t size);
  depute_status (*download)(void* buffer, const depute_host* host, void* to, size_t size);
} depute_device_memory;

/* Receives one device: the name by which the backend's options choose it, and a description. */
typedef void (*depute_device_found)(void* closure, const char* name, const char* description);

/* For `depute_backend.flags`. */
enum {
  /* The backend's threads, locks or driver do not survive a fork. If a process forks after using
   * the backend, the child's runtime returns an error instead of calling the backend. */
  DEPUTE_BACKEND_FORK_UNSAFE = 1
};

/* A backend's function table. Calls for one session never overlap, but separate sessions may run on
 * separate threads at once. */
typedef struct depute_backend {
  size_t struct_size;
  const char* id; /* the name by which model files refer to this backend */
  void* user_data;

  /* Required. These prepare one partition, run it and free it. If the blob is for another chip or
   * driver, `init` fails with DEPUTE_UNAVAILABLE. A file may hold the same model compiled for
   * several backends or chips. If `init`, `open` or `is_available` returns that status, the runtime
   * tries the next one. */
  depute_status (*init)(const depute_init_args* args, void** handle);
  depute_status (*execute)(void* handle, const depute_execute_args* args);
  void (*destroy)(void* handle);

  /* Optional. Fails, with the reason, if the backend cannot run on this machine. */
  depute_status (*is_available)(const depute_host* host, void* user_data);
  /* Optional. These create and free a session, which holds what all partitions of one loaded model
   * share: a device, a workspace, packed weights, or mutable buffers. */
  depute_status (*open)(const depute_open_args* args, void** session);
  void (*close)(void* session);
  /* Optional. Restores the initial values of this partition's mutable buffers (a KV cache). */
  depute_status (*reset)(void* handle, const depute_host* host);

  /* Since ABI 1.1. A combination of the DEPUTE_BACKEND_ flags above. */
  uint64_t flags DEPUTE_APPENDED;

  /* Since ABI 1.2, and optional. Calls `found` for each usable device on this machine. */
  depute_status (*devices)(const depute_host* host, void* user_data, depute_device_found found,
                           void* closure) DEPUTE_APPENDED;
  /* Since ABI 1.2, and optional. Lets a partition's inputs and outputs stay in device memory. */
  const depute_device_memory* memory DEPUTE_APPENDED;
} depute_backend;

typedef struct depute_kernel_args {
  size_t struct_size;
  const depute_host* host;
  void* user_data; /* from depute_kernel */
  /* The operator's arguments in schema order, then its outputs. Ignore any further values. */
  depute_value* const* args;
  size_t arg_count;
} depute_kernel_args;

/* A kernel for a custom operator that runs outside any partition. */
typedef struct depute_kernel {
  size_t struct_size;
  const char* name; /* of the out variant: "mylib::scale.out" for the operator mylib::scale */
  void* user_data;
  depute_status (*run)(const depute_kernel_args* args);
} depute_kernel;

/* Describes a plugin. This struct and all that it points to must last as long as the process. */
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

  /* Since ABI 1.2. If `options` is NULL, `open` gets whatever options the application gave. */
  const depute_option_info* options DEPUTE_APPENDED;
  size_t option_count DEPUTE_APPENDED;
} depute_plugin;

/* Defines a plugin's two entry points, given its name and its `depute_plugin` variable. A program
 * that links the plugin calls `depute_register_plugin(depute_NAME_plugin())`. In a shared library,
 * the runtime looks up `depute_plugin_entry`, which is a weak symbol so that several plugins can be
 * linked into one program. */
#define DEPUTE_PLUGIN(name, description)                                                  \
  DEPUTE_API const depute_plugin* depute_##name##_plugin(void) { return &(description); } \
  DEPUTE_API DEPUTE_WEAK const depute_plugin* depute_plugin_entry(void) { return &(description); }

#endif /* DEPUTE_BACKEND_H_ */
