/* Prints a reply with sampling settings that are all unset, as Java and Swift give by default.
 * Usage: unset_sampling model.pte prompt */
#include <depute/pipeline.h>
#include <stdio.h>

int main(int count, char** arguments) {
  depute_module* module;
  depute_pipeline* pipeline;
  const depute_result* result;
  if (count != 3 || depute_load(arguments[1], NULL, &module)) return 1;
  if (depute_pipeline_create(module, &pipeline)) return 1;
  const depute_sampling sampling = {.struct_size = sizeof(sampling)};
  const depute_request request = {.struct_size = sizeof(request),
                                  .text = arguments[2],
                                  .max_tokens = 30,
                                  .sampling = &sampling};
  if (depute_pipeline_run(pipeline, &request, &result)) return 1;
  fputs(result->text, stdout);
  return 0;
}
