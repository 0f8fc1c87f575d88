/* The C API that runs .pte files. Link libdepute, or use CMake's `find_package(depute)`.
 *
 * A call that fails returns a status other than DEPUTE_OK, and `depute_last_error` says why. A
 * bare-metal build loads neither files nor shared libraries, and takes no locks.
 */
#ifndef DEPUTE_DEPUTE_H_
#define DEPUTE_DEPUTE_H_

#include "depute/backend.h"

/* A loaded .pte file, with the memory and the state of its methods. */
typedef struct depute_module depute_module;

/* Memory on a backend's device, such as a GPU. */
typedef struct depute_buffer depute_buffer;
/* A run that has been started and not yet awaited. */
typedef struct depute_pending depute_pending;

/* An input or output of a method. Zero the struct, then set `kind` and that kind's fields. With the
 * kind DEPUTE_DEVICE_TENSOR, `data` is a depute_buffer, and `strides` and `capacity` stay 0. */
typedef struct depute_argument {
  depute_kind kind;

  depute_dtype dtype;
  int32_t rank;
  int64_t sizes[DEPUTE_MAX_RANK];
  /* An input's strides, in elements. NULL means dense and row-major, as all outputs are. */
  const int64_t* strides;
  /* A run writes to an input's data only if the model mutates that input. */
  void* data;
  /* For an output: the size in bytes of the buffer at `data`, which receives the result. With 0,
   * the run instead points `data` at the module's memory, which is valid until the next run. */
  size_t capacity;

  int64_t integer; /* an integer, or a boolean as 0 or 1 */
  double real;
  const char* string;
} depute_argument;

/* Limits on what a file may demand. Zero the struct and set `struct_size`; a limit left at 0 takes
 * the default that is given after its colon. */
typedef struct depute_limits {
  size_t struct_size;
  uint64_t memory;     /* bytes for tensors, tables, scratch and backends together: 64 GiB */
  uint64_t rank;       /* dims of a tensor: DEPUTE_MAX_RANK, which cannot be raised */
  uint64_t nesting;    /* depth of the tuples, lists and dicts of inputs and outputs: 64 */
  uint64_t methods;    /* methods in the file: 4,096 */
  uint64_t inputs;     /* inputs of one method: 4,096 */
  uint64_t items;      /* values, instructions, arguments, bytes of names and so on: 10 million */
  uint64_t iterations; /* iterations of all loops in one run: 100 million */
} depute_limits;

/* For `depute_load_options.flags`. */
enum {
  /* Skips checksum verification of the .pte and .ptd files, unless `verify` is set. */
  DEPUTE_LOAD_SKIP_CHECKSUM = 1
};

/* Options of a load. Zero the struct and set `struct_size`; all other fields are optional. */
typedef struct depute_load_options {
  size_t struct_size;
  /* 0 means one thread for each usable core, not counting a big.LITTLE chip's slow cores. */
  size_t threads;
  /* Run-time options for backends. */
  const depute_option* options;
  size_t option_count;
  /* The path of the .ptd file, if the weights were saved in a separate file. */
  const char* weights_path;
  /* Receives backends' messages. By default, warnings and errors go to stderr, if there is one.
   * On Android they go to logcat, with INFO too. */
  void (*log)(void* user_data, depute_log_level level, const char* message);
  void* user_data; /* passed to `log` and `now_ns` */
  /* The clock for profiling events. The default is the system's clock, or 0 on bare metal. */
  uint64_t (*now_ns)(void* user_data);
  /* Required on bare metal: the buffer from which the module takes all its memory, until
   * `depute_free`. Under an operating system, the module uses the heap instead. */
  void* memory;
  size_t memory_size;
  /* The .ptd file's bytes, in place of `weights_path`. Keep them valid until `depute_free`. */
  depute_bytes weights;
  const depute_limits* limits;
  /* By default, a file's checksum is verified if it has one. Nonzero also requires a checksum. */
  int verify;
  /* DEPUTE_LOAD_* bits. Since version 1.1 of the ABI. */
  uint64_t flags;
  /* Where backends may keep compiled models, or "" for nowhere. The default is the environment
   * variable DEPUTE_CACHE, or else "depute" in the user's cache folder. Since ABI 1.2. */
  const char* cache_folder DEPUTE_APPENDED;
} depute_load_options;

DEPUTE_API const char* depute_version(void);
/* Explains why this thread's last call failed. The text is valid until the thread's next call. */
DEPUTE_API const char* depute_last_error(void);
/* A dtype's element size in bytes, and its name. An unknown dtype gives 0 and a placeholder. */
DEPUTE_API size_t depute_dtype_size(depute_dtype dtype);
DEPUTE_API const char* depute_dtype_name(depute_dtype dtype);

/* Make a plugin available to the modules that are loaded afterwards. The first function takes a
 * plugin that is linked into the application, and the second the path of a shared library. */
DEPUTE_API depute_status depute_register_plugin(const depute_plugin* plugin);
DEPUTE_API depute_status depute_load_plugin(const char* path);

/* Loads a file and prepares all its methods. `options` may be NULL. A large file is memory-mapped;
 * if it is overwritten later, a run gives the same results as before or DEPUTE_IO_FAILED. */
DEPUTE_API depute_status depute_load(const char* path, const depute_load_options* options,
                                     depute_module** module);
/* Loads from part of an open file, such as an asset in an APK. A `length` of -1 reads to the end.
 * `fd` may be closed afterwards. Unless `offset` is a multiple of 16, the bytes are copied. */
DEPUTE_API depute_status depute_load_fd(int fd, int64_t offset, int64_t length,
                                        const depute_load_options* options, depute_module** module);
/* Loads from memory, which must stay valid and unchanged until `depute_free`. */
DEPUTE_API depute_status depute_load_bytes(const void* data, size_t size,
                                           const depute_load_options* options,
                                           depute_module** module);
DEPUTE_API void depute_free(depute_module* module);
/* Bare metal only: the `memory_size` that the runs so far needed. Scratch memory grows with use, so
 * first run every method and branch twice, with the largest inputs. */
DEPUTE_API size_t depute_memory_used(const depute_module* module);

DEPUTE_API size_t depute_method_count(const depute_module* module);
/* Returns NULL if `index` is past the last method. */
DEPUTE_API const char* depute_method_name(const depute_module* module, size_t index);
/* A file may hold a model several times, for different backends. Returns the index of the
 * alternative that was loaded, which is the first that can run here. */
DEPUTE_API size_t depute_alternative(const depute_module* module);
/* Says why the alternative at `index` cannot run here. Returns NULL unless that alternative comes
 * before the loaded one. */
DEPUTE_API const char* depute_why_skipped(const depute_module* module, size_t index);

/* Counts a method's inputs and outputs. Here and below, a NULL `method` means "forward". */
DEPUTE_API depute_status depute_method_arity(const depute_module* module, const char* method,
                                             size_t* input_count, size_t* output_count);
/* These describe an input or an output. For a tensor they give the dtype and the upper bound of
 * each size. For a number they give the value that it had at export. */
DEPUTE_API depute_status depute_describe_input(const depute_module* module, const char* method,
                                               size_t index, depute_argument* description);
DEPUTE_API depute_status depute_describe_output(const depute_module* module, const char* method,
                                                size_t index, depute_argument* description);
/* Gives an input's name, which is empty if the file has none, and its sizes' lower bounds. */
DEPUTE_API depute_status depute_input_details(const depute_module* module, const char* method,
                                              size_t index, const char** name,
                                              int64_t min_sizes[DEPUTE_MAX_RANK]);

/* Runs a method. Concurrent runs of one module are serialized. Threads that share a module must
 * give their outputs a `capacity`, since the next run overwrites the module's memory. */
DEPUTE_API depute_status depute_run(depute_module* module, const char* method,
                                    const depute_argument* inputs, size_t input_count,
                                    depute_argument* outputs, size_t output_count);
/* Starts a run on another thread, after the runs that were started earlier. `outputs`, and the
 * memory that the arguments point to, are in use until the run is done. Other calls that use the
 * module, `depute_free` included, wait for it. Not on bare metal. */
DEPUTE_API depute_status depute_start(depute_module* module, const char* method,
                                      const depute_argument* inputs, size_t input_count,
                                      depute_argument* outputs, size_t output_count,
                                      depute_pending** run);
/* Returns nonzero if `depute_wait` would return at once. */
DEPUTE_API int depute_is_done(const depute_pending* run);
/* Waits for the run, frees `run`, and returns the run's status. Call it once for each start. */
DEPUTE_API depute_status depute_wait(depute_pending* run);
/* Makes the run in progress and all started runs stop soon with DEPUTE_CANCELLED. Any thread may
 * call this. Later runs are unaffected, but mutable buffers may be left half updated. */
DEPUTE_API void depute_cancel(depute_module* module);

/* Allocates a buffer on the device of the module's plugin named `backend`, such as "vulkan". The
 * buffer may outlive the module. Other modules on that device may use it. Not on bare metal. */
DEPUTE_API depute_status depute_buffer_allocate(depute_module* module, const char* backend,
                                                size_t size, depute_buffer** buffer);
DEPUTE_API void depute_buffer_free(depute_buffer* buffer);
/* Copy to and from the first `size` bytes of a buffer that no run is using. */
DEPUTE_API depute_status depute_buffer_write(depute_buffer* buffer, const void* from, size_t size);
DEPUTE_API depute_status depute_buffer_read(depute_buffer* buffer, void* to, size_t size);
/* Returns the backend's native handle for the buffer. The backend's manual gives its type. */
DEPUTE_API void* depute_buffer_handle(const depute_buffer* buffer);

/* Restores every mutable buffer, such as a KV cache, to its initial value. */
DEPUTE_API depute_status depute_reset(depute_module* module);
/* Seeds the module's random number generator, which is otherwise seeded anew at each load. */
DEPUTE_API void depute_seed(depute_module* module, uint64_t seed);
/* Profiles runs: `listener` gets an event for each instruction, after any events that its backend
 * reported. The event's `handle` is the instruction's index. A NULL `listener` stops profiling. */
DEPUTE_API void depute_listen(depute_module* module,
                              void (*listener)(void* user_data, const depute_event* event),
                              void* user_data);

#endif /* DEPUTE_DEPUTE_H_ */
