/* The plugin that runs delegated subgraphs on an Ethos-U NPU, through Arm's core driver. Call the
 * driver's `ethosu_init`, and then `depute_register_plugin(depute_arm_plugin())`. */
#ifndef DEPUTE_ETHOS_U_H_
#define DEPUTE_ETHOS_U_H_

#include "depute/backend.h"

DEPUTE_API const depute_plugin* depute_arm_plugin(void);

#endif /* DEPUTE_ETHOS_U_H_ */
