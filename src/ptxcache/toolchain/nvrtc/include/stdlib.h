// The part of <stdlib.h> that device code can use, for NVRTC.
#ifndef PTXCACHE_STDLIB_H
#define PTXCACHE_STDLIB_H
// malloc, free and abs are built in.
#include "stddef.h"
#endif
