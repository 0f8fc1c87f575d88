/* The JNI functions of the class depute.Native. They only forward calls to the C API; the Java side
 * checks lifetimes and buffers. */
#include <depute/pipeline.h>
#include <jni.h>
#include <stdlib.h>
#include <string.h>

#define NATIVE(type, name, ...) \
  JNIEXPORT type JNICALL Java_depute_Native_##name(JNIEnv* env, jclass self, __VA_ARGS__)

/* Each argument is passed as a slot of SLOT longs, with these fields. Slots.java must match. */
enum { KIND, DTYPE, RANK, VALUE, SIZES, SLOT = SIZES + DEPUTE_MAX_RANK };

typedef struct {
  depute_module* module;
  depute_generator* generator;
  depute_pipeline* pipeline;
  JavaVM* vm;
  jobject logger;
  jmethodID log;
} Handle;

static void* pointer(jlong address) { return (void*)(uintptr_t)address; }
static depute_module* module_of(jlong handle) { return ((Handle*)pointer(handle))->module; }
static depute_pipeline* pipeline_of(jlong handle) { return ((Handle*)pointer(handle))->pipeline; }

/* Text is passed as UTF-8 bytes, because JNI's string functions abort on any text that is not in
 * Java's "modified UTF-8". */
static jbyteArray bytes_of(JNIEnv* env, const char* text) {
  const jsize size = (jsize)strlen(text);
  const jbyteArray bytes = (*env)->NewByteArray(env, size);
  if (bytes) (*env)->SetByteArrayRegion(env, bytes, 0, size, (const jbyte*)text);
  return bytes;
}

static void fail(JNIEnv* env, jclass self, depute_status status, const char* why) {
  const jbyteArray message = bytes_of(env, why);
  const jmethodID method = message ? (*env)->GetStaticMethodID(env, self, "fail", "(I[B)V") : NULL;
  if (method) (*env)->CallStaticVoidMethod(env, self, method, status, message);
}

/* Returns 0 if the call failed. A Java exception is then pending, and the caller must return. */
static int ok(JNIEnv* env, jclass self, depute_status status) {
  if (status != DEPUTE_OK) fail(env, self, status, depute_last_error());
  return status == DEPUTE_OK;
}

static void* allocate(JNIEnv* env, jclass self, size_t count, size_t size) {
  void* memory = calloc(count + 1, size);
  if (!memory) fail(env, self, DEPUTE_OUT_OF_MEMORY, "there is no memory for the call");
  return memory;
}

static char* text_of(JNIEnv* env, jclass self, jbyteArray bytes) {
  const jsize size = (*env)->GetArrayLength(env, bytes);
  char* text = allocate(env, self, size, 1);
  if (text) (*env)->GetByteArrayRegion(env, bytes, 0, size, (jbyte*)text);
  return text;
}

static void read_slot(JNIEnv* env, jlongArray slots, jsize index, depute_argument* argument) {
  jlong slot[SLOT];
  (*env)->GetLongArrayRegion(env, slots, index * SLOT, SLOT, slot);
  argument->kind = (depute_kind)slot[KIND];
  argument->dtype = (depute_dtype)slot[DTYPE];
  argument->rank = (int32_t)slot[RANK];
  memcpy(argument->sizes, slot + SIZES, sizeof(argument->sizes));
  argument->string = argument->data = pointer(slot[VALUE]);
  argument->integer = slot[VALUE];
  memcpy(&argument->real, slot + VALUE, sizeof(double));
}

static void write_slot(JNIEnv* env, jlongArray slots, jsize index, const depute_argument* value) {
  jlong slot[SLOT] = {value->kind, value->dtype, value->rank, value->integer};
  memcpy(slot + SIZES, value->sizes, sizeof(value->sizes));
  if (value->kind == DEPUTE_TENSOR) slot[VALUE] = (jlong)(uintptr_t)value->data;
  if (value->kind == DEPUTE_REAL) memcpy(slot + VALUE, &value->real, sizeof(double));
  if (value->kind == DEPUTE_STRING) {
    slot[VALUE] = (jlong)(uintptr_t)value->string;
    slot[RANK] = 1;
    slot[SIZES] = (jlong)strlen(value->string);
  }
  (*env)->SetLongArrayRegion(env, slots, index * SLOT, SLOT, slot);
}

/* Backends log only on the thread that called them, which is therefore attached to the JVM. */
static void forward_log(void* user_data, depute_log_level level, const char* message) {
  const Handle* handle = user_data;
  JNIEnv* env;
  if ((*handle->vm)->GetEnv(handle->vm, (void**)&env, JNI_VERSION_1_6) != JNI_OK) return;
  const jbyteArray bytes = bytes_of(env, message);
  if (bytes) (*env)->CallVoidMethod(env, handle->logger, handle->log, level, bytes);
  /* An exception cannot pass through a backend, so it is printed and dropped. */
  if ((*env)->ExceptionCheck(env)) (*env)->ExceptionDescribe(env);
  if (bytes) (*env)->DeleteLocalRef(env, bytes);
}

static void free_handle(JNIEnv* env, Handle* handle) {
  depute_generator_free(handle->generator);
  depute_pipeline_free(handle->pipeline);
  depute_free(handle->module);
  if (handle->logger) (*env)->DeleteGlobalRef(env, handle->logger);
  free(handle);
}

static const char* take(const char** texts) {
  const char* text = *texts;
  *texts += strlen(text) + 1;
  return text;
}

/* Loads from `address` if it is set, else from `fd` if `by_fd`, else from the path. `packed` holds
 * NUL-ended strings: the path, the weights' path, the cache folder (used if `sets_cache`), and each
 * option's backend, key and value. */
NATIVE(jlong, load, jlong address, jboolean by_fd, jint fd, jlong offset, jlong length,
       jbyteArray packed, jint option_count, jboolean sets_cache, jint threads, jlongArray most,
       jboolean verify, jboolean skip_checksum, jobject logger) {
  jlong n[7];
  (*env)->GetLongArrayRegion(env, most, 0, 7, n);
  if ((*env)->ExceptionCheck(env)) return 0;
  const depute_limits limits = {sizeof(limits), n[0], n[1], n[2], n[3], n[4], n[5], n[6]};
  jmethodID log = NULL;
  if (logger) {
    log = (*env)->GetMethodID(env, (*env)->GetObjectClass(env, logger), "log", "(I[B)V");
    if (!log) return 0;
  }
  char* texts = text_of(env, self, packed);
  depute_option* entries = texts ? allocate(env, self, option_count, sizeof(*entries)) : NULL;
  Handle* handle = entries ? allocate(env, self, 0, sizeof(*handle)) : NULL;
  if (handle) {
    const char* rest = texts;
    const char *path = take(&rest), *weights = take(&rest), *cache = take(&rest);
    for (jint i = 0; i < option_count; ++i) {
      entries[i].backend = take(&rest);
      entries[i].key = take(&rest);
      entries[i].value = take(&rest);
    }
    (*env)->GetJavaVM(env, &handle->vm);
    handle->logger = logger ? (*env)->NewGlobalRef(env, logger) : NULL;
    handle->log = log;
    const depute_load_options options = {.struct_size = sizeof(options),
                                         .threads = threads,
                                         .options = entries,
                                         .option_count = option_count,
                                         .weights_path = *weights ? weights : NULL,
                                         .log = handle->logger ? forward_log : NULL,
                                         .user_data = handle,
                                         .limits = &limits,
                                         .verify = verify,
                                         .flags = skip_checksum ? DEPUTE_LOAD_SKIP_CHECKSUM : 0,
                                         .cache_folder = sets_cache ? cache : NULL};
    depute_module** module = &handle->module;
    const depute_status status = address
                                     ? depute_load_bytes(pointer(address), length, &options, module)
                                 : by_fd ? depute_load_fd(fd, offset, length, &options, module)
                                         : depute_load(path, &options, module);
    if (status != DEPUTE_OK) {
      free_handle(env, handle);
      handle = NULL;
      ok(env, self, status);
    }
  }
  free(entries);
  free(texts);
  return (jlong)(uintptr_t)handle;
}

NATIVE(void, loadPlugin, jbyteArray bytes) {
  char* path = text_of(env, self, bytes);
  if (path) ok(env, self, depute_load_plugin(path));
  free(path);
}

NATIVE(void, free, jlong handle) { free_handle(env, pointer(handle)); }
NATIVE(void, cancel, jlong handle) { depute_cancel(module_of(handle)); }
NATIVE(void, seed, jlong handle, jlong seed) { depute_seed(module_of(handle), seed); }

NATIVE(jbyteArray, whySkipped, jlong handle, jint alternative) {
  const char* why = depute_why_skipped(module_of(handle), alternative);
  return why ? bytes_of(env, why) : NULL;
}

/* Returns the module, after freeing its token generator. The caller is about to change the KV
 * cache, which would make the generator's record of the cache's contents wrong. */
static depute_module* without_generator(jlong address) {
  Handle* handle = pointer(address);
  depute_generator_free(handle->generator);
  handle->generator = NULL;
  return handle->module;
}

NATIVE(void, reset, jlong handle) { ok(env, self, depute_reset(without_generator(handle))); }

NATIVE(jbyteArray, methodName, jlong handle, jint method) {
  const char* name = depute_method_name(module_of(handle), method);
  return name ? bytes_of(env, name) : NULL;
}

NATIVE(jint, arity, jlong handle, jint method, jboolean of_inputs) {
  depute_module* module = module_of(handle);
  size_t inputs = 0, outputs = 0;
  ok(env, self, depute_method_arity(module, depute_method_name(module, method), &inputs, &outputs));
  return (jint)(of_inputs ? inputs : outputs);
}

/* Describes a method's input or output, and returns its name. Slot 0 receives the upper bounds of
 * its sizes. For an input, slot 1 receives the lower bounds. */
NATIVE(jbyteArray, describe, jlong handle, jint method, jboolean input, jint index,
       jlongArray slots) {
  depute_module* module = module_of(handle);
  const char *of = depute_method_name(module, method), *name = "";
  depute_argument value;
  const depute_status status =
      (input ? depute_describe_input : depute_describe_output)(module, of, index, &value);
  if (!ok(env, self, status)) return NULL;
  write_slot(env, slots, 0, &value);
  if (input && !ok(env, self, depute_input_details(module, of, index, &name, value.sizes))) {
    return NULL;
  }
  write_slot(env, slots, 1, &value);
  return bytes_of(env, name);
}

/* `slots` holds the inputs and then the outputs, which will point into the module until its next
 * run. `owners` is passed only to keep the inputs' buffers from being garbage-collected. */
NATIVE(void, run, jlong handle, jint method, jlongArray slots, jint input_count,
       jobjectArray owners) {
  depute_module* module = without_generator(handle);
  const jsize count = (*env)->GetArrayLength(env, slots) / SLOT;
  depute_argument* arguments = allocate(env, self, count, sizeof(*arguments));
  if (!arguments) return;
  for (jsize i = 0; i < input_count; ++i) read_slot(env, slots, i, &arguments[i]);
  if (ok(env, self,
         depute_run(module, depute_method_name(module, method), arguments, input_count,
                    arguments + input_count, count - input_count))) {
    for (jsize i = input_count; i < count; ++i) write_slot(env, slots, i, &arguments[i]);
  }
  free(arguments);
}

NATIVE(jlong, address, jobject buffer) {
  return (jlong)(uintptr_t)(*env)->GetDirectBufferAddress(env, buffer);
}

NATIVE(void, copy, jlong from, jlong to, jint size, jobjectArray owners) {
  if (size) memmove(pointer(to), pointer(from), size);
}

NATIVE(void, feed, jlong address, jlongArray prompt, jdouble temperature, jint top_k, jdouble top_p,
       jdouble penalty, jlong seed, jint sinks, jboolean ignore_stop) {
  Handle* handle = pointer(address);
  if (!handle->generator &&
      !ok(env, self, depute_generator_create(handle->module, &handle->generator))) {
    return;
  }
  const jsize count = (*env)->GetArrayLength(env, prompt);
  int64_t* tokens = allocate(env, self, count, sizeof(*tokens));
  if (!tokens) return;
  (*env)->GetLongArrayRegion(env, prompt, 0, count, (jlong*)tokens);
  const depute_sampling sampling = {.struct_size = sizeof(sampling),
                                    .temperature = temperature,
                                    .top_k = top_k,
                                    .top_p = top_p,
                                    .repetition_penalty = penalty,
                                    .seed = seed,
                                    .sinks = sinks,
                                    .ignore_stop = ignore_stop};
  ok(env, self, depute_generator_feed(handle->generator, tokens, count, &sampling));
  free(tokens);
}

NATIVE(jlong, next, jlong handle) {
  int64_t token = 0;
  ok(env, self, depute_generator_next(((Handle*)pointer(handle))->generator, &token));
  return token;
}

NATIVE(jbyteArray, openPipeline, jlong address) {
  Handle* handle = pointer(address);
  if (!ok(env, self, depute_pipeline_create(handle->module, &handle->pipeline))) return NULL;
  return bytes_of(env, depute_pipeline_task(handle->pipeline));
}

NATIVE(jboolean, canChat, jlong handle) {
  return depute_pipeline_can_chat(pipeline_of(handle)) != 0;
}

/* Indices into the `numbers` argument of `perform`. Request.numbers() in Java must match. */
enum {
  TEXTS,
  MESSAGES,
  WIDTH,
  HEIGHT,
  CHANNELS,
  RATE,
  FLAGS,
  TOP_K,
  MAX_TOKENS,
  BEAMS,
  STOPS,
  LOOKUP,
  ADJUSTS,
  NUMBERS
};

typedef struct {
  JNIEnv* env;
  jobject sink;
  jmethodID fragment;
} Sink;

static int forward_fragment(void* user_data, const char* fragment) {
  const Sink* to = user_data;
  JNIEnv* env = to->env;
  const jbyteArray bytes = bytes_of(env, fragment);
  if (!bytes) return 1;
  const jboolean goes_on = (*env)->CallBooleanMethod(env, to->sink, to->fragment, bytes);
  (*env)->DeleteLocalRef(env, bytes);
  return (*env)->ExceptionCheck(env) || !goes_on;
}

static int forward_logits(void* user_data, float* logits, size_t count, const int64_t* text,
                          size_t size) {
  const Sink* to = user_data;
  JNIEnv* env = to->env;
  if ((*env)->PushLocalFrame(env, 3)) return 1;
  const jmethodID adjust =
      (*env)->GetMethodID(env, (*env)->GetObjectClass(env, to->sink), "adjust", "([J[F)V");
  const jlongArray ids = adjust ? (*env)->NewLongArray(env, size) : NULL;
  const jfloatArray copy = ids ? (*env)->NewFloatArray(env, count) : NULL;
  if (copy) {
    (*env)->SetLongArrayRegion(env, ids, 0, size, (const jlong*)text);
    (*env)->SetFloatArrayRegion(env, copy, 0, count, logits);
    (*env)->CallVoidMethod(env, to->sink, adjust, ids, copy);
  }
  const jboolean failed = (*env)->ExceptionCheck(env);
  if (!failed) (*env)->GetFloatArrayRegion(env, copy, 0, count, logits);
  (*env)->PopLocalFrame(env, NULL);
  return failed;
}

static const char* take_or_null(const char** rest) {
  const char* text = take(rest);
  return *text ? text : NULL;
}

NATIVE(jbyteArray, moveState, jlong address, jboolean saves, jbyteArray packed) {
  depute_generator* generator;
  if (!ok(env, self, depute_pipeline_generator(pipeline_of(address), &generator))) return NULL;
  char* texts = text_of(env, self, packed);
  if (!texts) return NULL;
  const char *rest = texts, *path = take(&rest), *note = take(&rest);
  const depute_status status = saves ? depute_generator_save(generator, path, note)
                                     : depute_generator_restore(generator, path, &note);
  const jbyteArray result = ok(env, self, status) ? bytes_of(env, note) : NULL;
  free(texts);
  return result;
}

/* Hands a result to a Result.Builder, and stops at the first exception. */
static void deliver(JNIEnv* env, jobject sink, const depute_result* result) {
  const jclass kind = (*env)->GetObjectClass(env, sink);
  const jmethodID add = (*env)->GetMethodID(env, kind, "add", "([B[BJDDDDDDD)V");
  const jmethodID end = add ? (*env)->GetMethodID(env, kind, "end", "([B[F[II)V") : NULL;
  for (size_t i = 0; end && i < result->item_count; ++i) {
    const depute_item* x = &result->items[i];
    const jbyteArray label = bytes_of(env, x->label), text = label ? bytes_of(env, x->text) : NULL;
    if (!text) return;
    (*env)->CallVoidMethod(env, sink, add, label, text, (jlong)x->index, x->score, x->start, x->end,
                           x->box[0], x->box[1], x->box[2], x->box[3]);
    if ((*env)->ExceptionCheck(env)) return;
    (*env)->DeleteLocalRef(env, label), (*env)->DeleteLocalRef(env, text);
  }
  const jbyteArray text = end ? bytes_of(env, result->text) : NULL;
  const jfloatArray embedding = text ? (*env)->NewFloatArray(env, result->embedding_size) : NULL;
  const jintArray classes = embedding ? (*env)->NewIntArray(env, result->class_count) : NULL;
  if (!classes) return;
  (*env)->SetFloatArrayRegion(env, embedding, 0, result->embedding_size, result->embedding);
  (*env)->SetIntArrayRegion(env, classes, 0, result->class_count, result->classes);
  (*env)->CallVoidMethod(env, sink, end, text, embedding, classes, (jint)result->ending);
}

/* Runs a pipeline. `packed` holds the NUL-ended strings of Request.packedTexts. `draft` is the
 * Handle of the draft model for speculative decoding, or 0. */
NATIVE(void, perform, jlong address, jlong draft, jbyteArray packed, jbyteArray rgb,
       jfloatArray audio, jlongArray numbers, jdouble threshold, jdouble temperature, jint top_k,
       jdouble top_p, jdouble penalty, jlong seed, jint sinks, jboolean ignore_stop, jobject sink) {
  jlong n[NUMBERS];
  (*env)->GetLongArrayRegion(env, numbers, 0, NUMBERS, n);
  Sink to = {env, sink,
             (*env)->GetMethodID(env, (*env)->GetObjectClass(env, sink), "fragment", "([B)Z")};
  char* texts = to.fragment ? text_of(env, self, packed) : NULL;
  depute_message* messages = texts ? allocate(env, self, n[MESSAGES], sizeof(*messages)) : NULL;
  jbyte* pixels = messages && rgb ? (*env)->GetByteArrayElements(env, rgb, NULL) : NULL;
  jfloat* samples = messages && audio ? (*env)->GetFloatArrayElements(env, audio, NULL) : NULL;
  const char** stops =
      (*env)->ExceptionCheck(env) ? NULL : allocate(env, self, n[STOPS], sizeof(*stops));
  depute_generator* drafter = NULL;
  if (stops && (!draft || ok(env, self, depute_pipeline_generator(pipeline_of(draft), &drafter)))) {
    const depute_sampling sampling = {sizeof(sampling),
                                      temperature,
                                      top_k,
                                      top_p,
                                      penalty,
                                      seed,
                                      sinks,
                                      ignore_stop,
                                      n[ADJUSTS] ? forward_logits : NULL,
                                      &to,
                                      drafter,
                                      n[LOOKUP]};
    depute_request request = {.struct_size = sizeof(request),
                              .messages = n[MESSAGES] ? messages : NULL,
                              .message_count = n[MESSAGES],
                              .pixels = (const uint8_t*)pixels,
                              .width = n[WIDTH],
                              .height = n[HEIGHT],
                              .samples = samples,
                              .sample_count = audio ? (*env)->GetArrayLength(env, audio) : 0,
                              .channels = n[CHANNELS],
                              .sample_rate = n[RATE],
                              .flags = n[FLAGS],
                              .top_k = n[TOP_K],
                              .threshold = threshold,
                              .max_tokens = n[MAX_TOKENS],
                              .beams = n[BEAMS],
                              .sampling = &sampling,
                              .on_text = forward_fragment,
                              .user_data = &to};
    const char* rest = texts;
    request.language = take_or_null(&rest), request.messages_json = take_or_null(&rest);
    request.tools = take_or_null(&rest), request.template_variables = take_or_null(&rest);
    request.json_schema = take_or_null(&rest), request.grammar = take_or_null(&rest);
    for (jlong i = 0; i < n[STOPS]; ++i) stops[i] = take(&rest);
    request.stop = stops, request.stop_count = n[STOPS];
    request.text = n[TEXTS] > 0 ? take(&rest) : NULL;
    request.text_pair = n[TEXTS] > 1 ? take(&rest) : NULL;
    for (jlong i = 0; i < n[MESSAGES]; ++i)
      messages[i].role = take(&rest), messages[i].content = take(&rest);
    const depute_result* result;
    const depute_status status = depute_pipeline_run(pipeline_of(address), &request, &result);
    if (!(*env)->ExceptionCheck(env) && ok(env, self, status)) deliver(env, sink, result);
  }
  if (pixels) (*env)->ReleaseByteArrayElements(env, rgb, pixels, JNI_ABORT);
  if (samples) (*env)->ReleaseFloatArrayElements(env, audio, samples, JNI_ABORT);
  free(stops);
  free(messages);
  free(texts);
}
