/* For an application that links the Cadence backend. */
#ifndef DEPUTE_CADENCE_H_
#define DEPUTE_CADENCE_H_

#include "depute/backend.h"

/* For `depute_register_plugin`. */
DEPUTE_API const depute_plugin* depute_cadence_plugin(void);

/* Says where a bank that was named at export lies, for the modules loaded afterwards. They must not
 * run at the same time. A NULL `memory` forgets the bank; such a bank comes from the module's own
 * memory. It fails for a name of over 11 characters, and for a ninth bank. */
DEPUTE_API depute_status depute_cadence_set_bank(const char* name, void* memory, size_t size);

#endif
