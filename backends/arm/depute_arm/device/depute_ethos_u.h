/* The plugin that runs delegated subgraphs on an Ethos-U NPU, through Arm's core driver. Call the
 * driver's `ethosu_init`, and then `depute_register_plugin(depute_arm_plugin())`. */
#ifndef DEPUTE_ETHOS_U_H_
#define DEPUTE_ETHOS_U_H_

#include "depute/backend.h"

DEPUTE_API const depute_plugin* depute_arm_plugin(void);

/* Cleans and invalidates every line of the data cache that overlaps a range, and waits until that
 * is done. Returns 0 if it has no access to the cache, which the backend logs as a warning.
 *
 * The default handles a Cortex-M's own cache, in privileged mode. It is a weak symbol. Override it
 * in the firmware if the task is unprivileged, if there is another cache, or to skip uncached
 * memory. */
DEPUTE_API int depute_ethos_u_flush_cache(const void* data, size_t size);

#endif /* DEPUTE_ETHOS_U_H_ */
