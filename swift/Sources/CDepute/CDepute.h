/* The C headers that Swift imports. */
#include <depute/backend.h>
#include <depute/depute.h>
#include <depute/generate.h>
#include <depute/pipeline.h>
#include <depute/text.h>
