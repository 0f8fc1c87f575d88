/* Generates token ids from a language model that `depute export` or `depute.llm.export` wrote.
 *
 * A generator owns its module's cache: use one thread at a time, and run nothing else on the
 * module. Free it before the module.
 */
#ifndef DEPUTE_GENERATE_H_
#define DEPUTE_GENERATE_H_

#include "depute/depute.h"

typedef struct depute_generator depute_generator;

/* Zero it and set `struct_size`. Each 0 turns its step off, so all zeros is greedy. */
typedef struct depute_sampling {
  size_t struct_size;
  double temperature;
  size_t top_k;
  double top_p;
  /* Above 1, it makes each token of the text so far less likely. */
  double repetition_penalty;
  uint64_t seed;
  /* With this many, a full context is no end: those first tokens stay, with the latest half. */
  size_t sinks;
  /* Nonzero gives a stop token like any other. */
  int ignore_stop;
} depute_sampling;

/* What `depute_generator_next` gives in place of a token. */
enum { DEPUTE_STOPPED = -1, DEPUTE_CONTEXT_FULL = -2 };

DEPUTE_API depute_status depute_generator_create(depute_module* module,
                                                 depute_generator** generator);
DEPUTE_API void depute_generator_free(depute_generator* generator);

/* Sets the whole text to go on from. As much of it as starts like the last text, with what was
 * generated for that, is not run again. `sampling` may be NULL. */
DEPUTE_API depute_status depute_generator_feed(depute_generator* generator, const int64_t* tokens,
                                               size_t count, const depute_sampling* sampling);
/* Runs the model, and adds the token that it picks to the text. */
DEPUTE_API depute_status depute_generator_next(depute_generator* generator, int64_t* token);
/* How many tokens the next call of `depute_generator_next` has to run. */
DEPUTE_API size_t depute_generator_pending(const depute_generator* generator);

#endif /* DEPUTE_GENERATE_H_ */
