// The part of <stddef.h> that device code can use, for NVRTC.
#ifndef PTXCACHE_STDDEF_H
#define PTXCACHE_STDDEF_H
// size_t, ptrdiff_t and NULL are built in.
#ifndef offsetof
#define offsetof(type, member) ((size_t)__INTADDR__(&((type*)0)->member))
#endif
#endif
