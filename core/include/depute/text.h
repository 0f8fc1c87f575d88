/* The C API that converts between text and token ids. A build with DEPUTE_TEXT=OFF lacks it.
 *
 * Text is UTF-8, of at most 16 MiB. Use a tokenizer from one thread at a time. What a call returns
 * through a pointer is valid until the next call with that tokenizer.
 */
#ifndef DEPUTE_TEXT_H_
#define DEPUTE_TEXT_H_

#include "depute/depute.h"

/* A tokenizer, with its chat template if it has one. */
typedef struct depute_tokenizer depute_tokenizer;

/* The result of tokenizing: arrays with an entry for each token. */
typedef struct depute_tokens {
  size_t count;
  const int64_t* ids;
  /* The range of bytes in the text that each token came from. */
  const size_t* starts;
  const size_t* ends;
} depute_tokens;

enum {
  /* Leaves out the tokens that the model expects around a text, such as [CLS]. */
  DEPUTE_TEXT_NO_FRAME = 1,
  /* Turns the spelling of a special token into that token, and back. Otherwise such a spelling
   * stays plain text, and decoding skips special tokens. */
  DEPUTE_TEXT_SPECIAL = 2
};

/* Loads the tokenizer that is stored in a module's file. The tokenizer may outlive the module. */
DEPUTE_API depute_status depute_tokenizer_load(depute_module* module, depute_tokenizer** tokenizer);
/* Reads the contents of a tokenizer.json. `chat` is NULL, or JSON of the form
 * {"template": TEXT, "variables": {NAME: TEXT}}. */
DEPUTE_API depute_status depute_tokenizer_parse(const char* json, const char* chat,
                                                depute_tokenizer** tokenizer);
DEPUTE_API void depute_tokenizer_free(depute_tokenizer* tokenizer);
DEPUTE_API int depute_has_chat_template(const depute_tokenizer* tokenizer);

/* `flags` are DEPUTE_TEXT_* bits. */
DEPUTE_API depute_status depute_tokenize(depute_tokenizer* tokenizer, const char* text, size_t size,
                                         uint64_t flags, depute_tokens* tokens);
/* Gives the prompt for a reply to `messages`, a JSON array of objects with a "role" and a
 * "content". Text in the messages never becomes a special token. */
DEPUTE_API depute_status depute_tokenize_chat(depute_tokenizer* tokenizer, const char* messages,
                                              depute_tokens* tokens);
/* Gives NUL-terminated text, and its size in bytes without the NUL. `size` may be NULL. */
DEPUTE_API depute_status depute_detokenize(depute_tokenizer* tokenizer, const int64_t* ids,
                                           size_t count, uint64_t flags, const char** text,
                                           size_t* size);

/* Starts to decode the tokens that follow a prompt, one at a time. */
DEPUTE_API depute_status depute_stream_start(depute_tokenizer* tokenizer, const int64_t* prompt,
                                             size_t count);
/* Gives the text that one more token adds. It is empty while a character is unfinished. */
DEPUTE_API depute_status depute_stream_next(depute_tokenizer* tokenizer, int64_t id,
                                            const char** text, size_t* size);

#endif /* DEPUTE_TEXT_H_ */
