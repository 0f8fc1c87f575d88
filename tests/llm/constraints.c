/* Usage: app FILE PLUGIN. Prints a constrained reply and a restored note, or else the error. */
#include <depute/pipeline.h>
#include <stdio.h>

int main(int count, char** words) {
  const char *stop[] = {"2]"}, *note;
  const depute_sampling sampling = {.struct_size = sizeof(sampling), .prompt_lookup = 1};
  const depute_request request = {.struct_size = sizeof(request),
                                  .messages_json = "[{\"role\": \"user\", \"content\": \"Hi\"}]",
                                  .sampling = &sampling,
                                  .stop = stop,
                                  .stop_count = 1,
                                  .grammar = "start: \"[1,2]\""};
  depute_module* module;
  depute_pipeline* pipeline;
  depute_generator* generator;
  const depute_result* result;
  if (count != 3 || depute_load_plugin(words[2]) || depute_load(words[1], NULL, &module) ||
      depute_pipeline_create(module, &pipeline) ||
      depute_pipeline_run(pipeline, &request, &result) ||
      depute_pipeline_generator(pipeline, &generator) ||
      depute_generator_save(generator, "state", "kept") ||
      depute_generator_restore(generator, "state", &note)) {
    return puts(depute_last_error());
  }
  printf("%s %s\n", result->text, note);
  return result->ending != DEPUTE_ENDED_BY_STOP;
}
