/* The C API that generates token ids from a language model. The model's file must have been written
 * by `depute export` or `depute.llm.export`.
 *
 * A generator owns its module's KV cache. Use a generator from one thread at a time, run nothing
 * else on its module, and free the generator before the module.
 */
#ifndef DEPUTE_GENERATE_H_
#define DEPUTE_GENERATE_H_

#include "depute/depute.h"

typedef struct depute_generator depute_generator;

/* How tokens are sampled. Zero the struct and set `struct_size`. A field left at 0 is turned off,
 * so all zeros gives greedy decoding. */
typedef struct depute_sampling {
  size_t struct_size;
  double temperature;
  size_t top_k;
  double top_p;
  /* A value above 1 makes the tokens that are already in the text less likely. */
  double repetition_penalty;
  uint64_t seed;
  /* The number of attention sinks. With 0, generation ends when the context is full. Otherwise it
   * continues, keeping the first `sinks` tokens and the latest half of the context. */
  size_t sinks;
  /* Nonzero returns a stop token like any other token, and does not end generation. */
  int ignore_stop;
  /* Called with the tokens so far before each token is sampled. It may change the logits, where
   * -INFINITY forbids a token. If it returns nonzero, generation fails with DEPUTE_CANCELLED. */
  int (*adjust_logits)(void* user_data, float* logits, size_t logit_count, const int64_t* text,
                       size_t text_count);
  void* user_data;
  /* Speculative decoding, in which one run checks several guessed tokens. The guesses come from a
   * smaller model with the same tokenizer (`draft`), from earlier in the text (`prompt_lookup`), or
   * from both. They affect only the speed, and never which tokens are generated. */
  depute_generator* draft;
  int prompt_lookup;
} depute_sampling;

/* What `depute_generator_next` gives in place of a token, once generation has ended. */
enum { DEPUTE_STOPPED = -1, DEPUTE_CONTEXT_FULL = -2 };

DEPUTE_API depute_status depute_generator_create(depute_module* module,
                                                 depute_generator** generator);
DEPUTE_API void depute_generator_free(depute_generator* generator);

/* Sets the prompt, which is the whole text so far. Any prefix that it shares with the previous
 * prompt and its generated tokens is reused from the cache. `sampling` may be NULL. */
DEPUTE_API depute_status depute_generator_feed(depute_generator* generator, const int64_t* tokens,
                                               size_t count, const depute_sampling* sampling);
/* Runs the model, samples the next token, and appends that token to the text. */
DEPUTE_API depute_status depute_generator_next(depute_generator* generator, int64_t* token);
/* Counts the tokens that are not yet in the cache, which `depute_generator_next` will run. */
DEPUTE_API size_t depute_generator_pending(const depute_generator* generator);

/* Saves the state for the text so far, so that a later prompt that starts with that text need not
 * run it again. `note` may be NULL, or any text to keep with it, such as a chat's messages. */
DEPUTE_API depute_status depute_generator_save(const depute_generator* generator, const char* path,
                                               const char* note);
/* Restores a state that was saved with the same model file. If `note` is not NULL, it receives the
 * saved note, which is valid until the next restore. */
DEPUTE_API depute_status depute_generator_restore(depute_generator* generator, const char* path,
                                                  const char** note);

#endif /* DEPUTE_GENERATE_H_ */
