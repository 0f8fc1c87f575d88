#ifndef CADENCE_EMULATOR_H_
#define CADENCE_EMULATOR_H_

#include "blob.h"

/* Runs a blob on the Xtensa build of the kernels. Returns why it could not, or NULL. */
const char* cadence_emulate(const Blob* blob, int8_t* const* spaces);

#endif
