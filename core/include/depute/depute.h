/* Runs .pte files from C. Link libdepute, or use CMake's `find_package(depute)`.
 *
 * A call that fails returns a status other than DEPUTE_OK, and `depute_last_error` says why.
 *
 * A bare-metal build loads neither files nor shared libraries, and takes no locks.
 */
#ifndef DEPUTE_DEPUTE_H_
#define DEPUTE_DEPUTE_H_

#include "depute/backend.h"

typedef struct depute_module depute_module;

/* An input or an output. Zero it, then set `kind` and the fields of that kind. */
typedef struct depute_argument {
  depute_kind kind;

  depute_dtype dtype;
  int32_t rank;
  int64_t sizes[DEPUTE_MAX_RANK];
  /* Of an input, in elements. NULL means dense and row-major, as every output is. */
  const int64_t* strides;
  /* An input is written to only if the model mutates it. */
  void* data;
  /* Of an output: the bytes at `data` to copy the result into. With 0, `data` is set to the
   * module's own memory, which lasts until its next run. */
  size_t capacity;

  int64_t integer; /* also a boolean */
  double real;
  const char* string;
} depute_argument;

/* The most that a file may ask for. Zero it and set `struct_size`: each 0 means the default. */
typedef struct depute_limits {
  size_t struct_size;
  uint64_t memory;     /* bytes of planned memory, tables, scratch and backends': 64 GiB */
  uint64_t rank;       /* dims of a tensor: DEPUTE_MAX_RANK, which cannot be raised */
  uint64_t nesting;    /* depth of the tuples, lists and dicts of inputs and outputs: 64 */
  uint64_t methods;    /* in the file: 4,096 */
  uint64_t inputs;     /* of one method: 4,096 */
  uint64_t items;      /* values, instructions, arguments, bytes of names and so on: 10 million */
  uint64_t iterations; /* turns of all loops in one run: 100 million */
} depute_limits;

/* For `depute_load_options.flags`. */
enum {
  /* Does not compare the files with their checksums, unless `verify` is set. */
  DEPUTE_LOAD_SKIP_CHECKSUM = 1
};

/* Zero it and set `struct_size`; all other fields are optional. */
typedef struct depute_load_options {
  size_t struct_size;
  /* 0 means the cores that this process may use, less the slow ones of a big.LITTLE chip. */
  size_t threads;
  const depute_option* options;
  size_t option_count;
  /* The .ptd file, if the weights were saved apart. */
  const char* weights_path;
  /* Receives backends' messages. Without it, warnings and errors go to stderr, if there is one. */
  void (*log)(void* user_data, depute_log_level level, const char* message);
  void* user_data;
  /* The clock of events. Without it, that is the system's, or 0 on bare metal. */
  uint64_t (*now_ns)(void* user_data);
  /* Required on bare metal: all the memory that the module may use, until `depute_free`. With an
   * operating system, the heap is used instead. */
  void* memory;
  size_t memory_size;
  /* The .ptd file's bytes, in place of `weights_path`. They must last until `depute_free`. */
  depute_bytes weights;
  const depute_limits* limits;
  /* A file that differs from its checksum is refused. Nonzero also refuses one that has none. */
  int verify;
  /* Since 1.1. */
  uint64_t flags;
} depute_load_options;

DEPUTE_API const char* depute_version(void);
/* Why this thread's last call failed. It lasts until the thread's next call. */
DEPUTE_API const char* depute_last_error(void);
/* 0 and a placeholder name for a number that is no dtype. */
DEPUTE_API size_t depute_dtype_size(depute_dtype dtype);
DEPUTE_API const char* depute_dtype_name(depute_dtype dtype);

/* Makes a plugin available to modules loaded afterwards: one linked in, or a shared library. */
DEPUTE_API depute_status depute_register_plugin(const depute_plugin* plugin);
DEPUTE_API depute_status depute_load_plugin(const char* path);

/* Maps a file and prepares all its methods. `options` may be NULL. If the file is overwritten
 * later, a run gives the same results as before or fails with DEPUTE_IO_FAILED. */
DEPUTE_API depute_status depute_load(const char* path, const depute_load_options* options,
                                     depute_module** module);
/* The same from part of an open file, such as an asset in an APK. A `length` of -1 means the rest.
 * `fd` may be closed afterwards. Unless `offset` is a multiple of 16, the bytes are copied. */
DEPUTE_API depute_status depute_load_fd(int fd, int64_t offset, int64_t length,
                                        const depute_load_options* options, depute_module** module);
/* The same from memory, which must not change or go away before `depute_free`. */
DEPUTE_API depute_status depute_load_bytes(const void* data, size_t size,
                                           const depute_load_options* options,
                                           depute_module** module);
DEPUTE_API void depute_free(depute_module* module);
/* Bare metal only: the most of its `memory` that the module has needed. Ask after two runs. */
DEPUTE_API size_t depute_memory_used(const depute_module* module);

DEPUTE_API size_t depute_method_count(const depute_module* module);
/* NULL past the last. */
DEPUTE_API const char* depute_method_name(const depute_module* module, size_t index);
/* Which of the file's alternatives was loaded, from 0. */
DEPUTE_API size_t depute_alternative(const depute_module* module);

/* Below, a NULL `method` means "forward". */
DEPUTE_API depute_status depute_method_arity(const depute_module* module, const char* method,
                                             size_t* input_count, size_t* output_count);
/* These give a tensor's dtype and largest sizes, or the value that a number was exported with. */
DEPUTE_API depute_status depute_describe_input(const depute_module* module, const char* method,
                                               size_t index, depute_argument* description);
DEPUTE_API depute_status depute_describe_output(const depute_module* module, const char* method,
                                                size_t index, depute_argument* description);
/* An input's name, which is empty if the file has none, and the smallest sizes of a tensor. */
DEPUTE_API depute_status depute_input_details(const depute_module* module, const char* method,
                                              size_t index, const char** name,
                                              int64_t min_sizes[DEPUTE_MAX_RANK]);

/* Runs of one module take turns. Threads that share one must give their outputs a `capacity`. */
DEPUTE_API depute_status depute_run(depute_module* module, const char* method,
                                    const depute_argument* inputs, size_t input_count,
                                    depute_argument* outputs, size_t output_count);
/* From any thread: makes the run in progress, if there is one, stop soon with DEPUTE_CANCELLED.
 * Later runs are unaffected, but mutable buffers may be left half updated. */
DEPUTE_API void depute_cancel(depute_module* module);

/* Gives every mutable buffer its initial value again. */
DEPUTE_API depute_status depute_reset(depute_module* module);
/* Restarts the module's random numbers, which otherwise differ from load to load. */
DEPUTE_API void depute_seed(depute_module* module, uint64_t seed);
/* Calls `listener` during runs for each instruction, after any events that its backend reported.
 * An instruction's `handle` is its index. NULL stops it. */
DEPUTE_API void depute_listen(depute_module* module,
                              void (*listener)(void* user_data, const depute_event* event),
                              void* user_data);

#endif /* DEPUTE_DEPUTE_H_ */
