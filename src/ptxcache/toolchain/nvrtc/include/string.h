// The part of <string.h> that device code can use, for NVRTC.
#ifndef PTXCACHE_STRING_H
#define PTXCACHE_STRING_H
// memcpy and memset are built in.
#include "stddef.h"
#endif
