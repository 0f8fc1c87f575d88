/* Usage: tasks SPEECH.pte SOUND.wav EMBEDDER.pte CHAT.pte
 *
 * Transcribes a sound, embeds the transcript, and chats about it.
 */
#include <depute/pipeline.h>
#include <sndfile.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(depute_status status) {
  if (status != DEPUTE_OK) fprintf(stderr, "%s\n", depute_last_error()), exit(1);
}

/* This program keeps each model until it exits. An app would call depute_pipeline_free and then
 * depute_free. */
static depute_pipeline* load(const char* path) {
  depute_module* module;
  depute_pipeline* pipeline;
  check(depute_load(path, NULL, &module));
  check(depute_pipeline_create(module, &pipeline));
  return pipeline;
}

static const depute_result* run(depute_pipeline* pipeline, depute_request request) {
  const depute_result* result;
  request.struct_size = sizeof(request);
  check(depute_pipeline_run(pipeline, &request, &result));
  return result;
}

static depute_request read_sound(const char* path) {
  SF_INFO info = {0};
  SNDFILE* file = sf_open(path, SFM_READ, &info);
  float* samples = file ? calloc(info.frames + 1, info.channels * sizeof(float)) : NULL;
  if (!samples) fprintf(stderr, "cannot read %s: %s\n", path, sf_strerror(file)), exit(1);
  const size_t count = sf_readf_float(file, samples, info.frames) * info.channels;
  sf_close(file);
  return (depute_request){.samples = samples,
                          .sample_count = count,
                          .channels = info.channels,
                          .sample_rate = info.samplerate};
}

int main(int argc, char** argv) {
  if (argc != 5)
    return fputs("Usage: tasks SPEECH.pte SOUND.wav EMBEDDER.pte CHAT.pte\n", stderr), 2;
  const char* heard = run(load(argv[1]), read_sound(argv[2]))->text;
  printf("heard:%s\n", heard);

  const depute_result* vector = run(load(argv[3]), (depute_request){.text = heard});
  printf("embedding: %zu numbers, from %.4f\n", vector->embedding_size, vector->embedding[0]);

  depute_pipeline* chat = load(argv[4]);
  depute_message turns[] = {{"user", heard}, {"assistant", NULL}, {"user", "Say that again."}};
  for (size_t count = 1; count <= 3; count += 2) {
    const depute_request request = {.messages = turns, .message_count = count, .max_tokens = 24};
    /* The next run replaces the result, so the reply is copied. */
    turns[1].content = strdup(run(chat, request)->text);
    printf("reply: %s\n", turns[1].content);
  }
}
