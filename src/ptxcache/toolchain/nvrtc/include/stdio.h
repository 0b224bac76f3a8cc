// The part of <stdio.h> that device code can use, for NVRTC.
#ifndef PTXCACHE_STDIO_H
#define PTXCACHE_STDIO_H
// printf is built in.
#include "stddef.h"
#endif
