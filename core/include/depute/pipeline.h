/* The C API that runs a model with its pre- and post-processing, like transformers' pipeline. It
 * takes text, an image or audio, and returns labels, boxes, an embedding or text.
 *
 * `depute export hf:NAME` writes such a model file. A runtime that was built with DEPUTE_TEXT=OFF
 * cannot run it as a pipeline. Use a pipeline from one thread at a time, and free it before its
 * module. */
#ifndef DEPUTE_PIPELINE_H_
#define DEPUTE_PIPELINE_H_

#include "depute/generate.h"

typedef struct depute_pipeline depute_pipeline;

typedef struct depute_message {
  const char* role; /* "system", "user" or "assistant" */
  const char* content;
} depute_message;

/* For `depute_request.flags`. */
enum {
  DEPUTE_TRUNCATE = 1,       /* truncates text that is too long for the model, instead of failing */
  DEPUTE_RAW_SCORES = 2,     /* classification: gives logits instead of probabilities */
  DEPUTE_GROUP_ENTITIES = 4, /* token classification: joins the tokens of each entity */
  DEPUTE_TIMESTAMPS = 8,     /* Whisper: gives an item for each segment */
  DEPUTE_TRANSLATE = 16      /* Whisper: gives English text for speech in any language */
};

/* One input, and how to treat it. Zero the struct, set `struct_size`, and set the fields of one
 * kind of input. A setting that is left at 0 has the default of transformers' pipeline. */
typedef struct depute_request {
  size_t struct_size;

  /* UTF-8. `text_pair` is the second text for a classifier of pairs, such as a reranker. */
  const char* text;
  const char* text_pair;
  /* A conversation for a chat model to reply to. Earlier turns are reused from its cache. */
  const depute_message* messages;
  size_t message_count;
  /* An image, with no padding between its rows: 3 bytes for each pixel, in the order RGB. */
  const uint8_t* pixels;
  size_t width, height;
  /* Audio, from -1 to 1, at any rate. Channels are interleaved, and `sample_count` counts all. */
  const float* samples;
  size_t sample_count, channels, sample_rate;

  uint64_t flags;
  size_t top_k;         /* classification: the number of labels to give */
  double threshold;     /* detection: the score that an object must exceed */
  const char* language; /* Whisper: a code such as "fr". By default it is detected */
  size_t max_tokens;    /* the most tokens to generate, for each window of audio */
  size_t beams;         /* encoder-decoders: 1 is greedy, and the most is 8 */
  /* Language models: the sampling settings, and a callback that receives each new fragment of the
   * text. The callback returns nonzero to stop generation. A repetition penalty of 0 stands for
   * the model's own, and 1 turns the penalty off. */
  const depute_sampling* sampling;
  int (*on_text)(void* user_data, const char* fragment);
  void* user_data;

  /* The remaining fields are for language models. The prompt can also be given as token ids, or
   * as a JSON array of messages, which may have more fields, such as "tool_calls". */
  const int64_t* tokens;
  size_t token_count;
  const char* messages_json;
  /* For the chat template: a JSON array of tools, and a JSON object of other variables. */
  const char* tools;
  const char* template_variables;
  /* The text ends just before the first of these strings. */
  const char* const* stop;
  size_t stop_count;
  /* Constrain the output to a JSON schema, or to a Lark grammar. Both need the llguidance
   * library. */
  const char* json_schema;
  const char* grammar;
} depute_request;

/* Why a language model's text ended. */
typedef enum depute_ending {
  DEPUTE_ENDED_BY_STOP = 1, /* a stop token, a stop string, or the end of the grammar */
  DEPUTE_ENDED_BY_LENGTH,   /* `max_tokens` was reached */
  DEPUTE_ENDED_BY_CONTEXT,  /* the context is full */
  DEPUTE_ENDED_BY_CALLER    /* `on_text` returned nonzero */
} depute_ending;

/* A label, a detected object, an entity in a text, or a segment of speech. */
typedef struct depute_item {
  const char* label; /* "" for speech */
  const char* text;  /* the words of an entity or a segment, or else "" */
  /* The label's index. In token classification without grouping, the token's position instead. */
  int64_t index;
  double score;
  /* An entity's range of bytes in the text, or a segment's range of seconds. */
  double start, end;
  /* An object's left, top, right and bottom, in pixels. */
  double box[4];
} depute_item;

/* The fields that a task does not produce are empty. Later releases may append fields. */
typedef struct depute_result {
  const char* text;
  const depute_item* items;
  size_t item_count;
  const float* embedding;
  size_t embedding_size;
  /* Segmentation: the `index` of each pixel's label, row by row. */
  const int32_t* classes;
  size_t class_count;
  depute_ending ending;
} depute_result;

DEPUTE_API depute_status depute_pipeline_create(depute_module* module, depute_pipeline** pipeline);
DEPUTE_API void depute_pipeline_free(depute_pipeline* pipeline);
/* Names the file's task, such as "image-classification". */
DEPUTE_API const char* depute_pipeline_task(const depute_pipeline* pipeline);
/* Returns nonzero if the file has a chat template, and so takes `messages`. */
DEPUTE_API int depute_pipeline_can_chat(const depute_pipeline* pipeline);
/* Gives a language model's generator, for saving and restoring its state, or for use as another
 * model's `depute_sampling.draft`. The pipeline owns the generator. */
DEPUTE_API depute_status depute_pipeline_generator(depute_pipeline* pipeline,
                                                   depute_generator** generator);
/* The result belongs to the pipeline, and is valid until its next run. */
DEPUTE_API depute_status depute_pipeline_run(depute_pipeline* pipeline,
                                             const depute_request* request,
                                             const depute_result** result);

#endif /* DEPUTE_PIPELINE_H_ */
