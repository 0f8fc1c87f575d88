// Lets Python's signal handlers, and so Ctrl-C, stop a run.
#pragma once

namespace depute {

// Call it once, with the GIL.
void find_main_thread();

// Runs the handlers of pending signals, and says whether one raised. depute.runtime.adapter keeps
// that error for when the run returns. Call it without the GIL.
bool handler_raised();

}  // namespace depute
