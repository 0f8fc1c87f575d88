// Stubs for the functions of pipeline.h, so that their callers still link in a build with
// DEPUTE_TEXT=OFF.
#include "depute/pipeline.h"
#include "runtime/api/api.hpp"

depute_status depute_pipeline_create(depute_module*, depute_pipeline** pipeline) {
  *pipeline = nullptr;
  return depute::last_error
      .fail(DEPUTE_UNSUPPORTED, {"this build of depute has no tasks. Build it with DEPUTE_TEXT=ON"})
      .code;
}

// No pipeline can exist, so nothing calls these with one.
void depute_pipeline_free(depute_pipeline*) {}
const char* depute_pipeline_task(const depute_pipeline*) { return ""; }
int depute_pipeline_can_chat(const depute_pipeline*) { return 0; }
depute_status depute_pipeline_run(depute_pipeline*, const depute_request*, const depute_result**) {
  return DEPUTE_UNSUPPORTED;
}
depute_status depute_pipeline_generator(depute_pipeline*, depute_generator**) {
  return DEPUTE_UNSUPPORTED;
}
