/* The interface for an application that links the Cadence backend. */
#ifndef DEPUTE_CADENCE_H_
#define DEPUTE_CADENCE_H_

#include "depute/backend.h"

/* Returns the plugin, to pass to `depute_register_plugin`. */
DEPUTE_API const depute_plugin* depute_cadence_plugin(void);

/* Sets the address of a memory bank that was named at export. Models loaded afterwards share the
 * bank, so they must not run at the same time. A NULL `memory` unsets the bank. For a bank that is
 * not set, a model uses its own scratch memory. Fails if the name is over 11 characters, or if
 * eight other banks are already set. */
DEPUTE_API depute_status depute_cadence_set_bank(const char* name, void* memory, size_t size);

#endif
