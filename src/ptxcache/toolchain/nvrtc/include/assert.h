// The part of <assert.h> that device code can use, for NVRTC.
#ifndef PTXCACHE_ASSERT_H
#define PTXCACHE_ASSERT_H
// assert is built in, and honours -DNDEBUG.
#endif
#ifdef NDEBUG
#undef assert
#define assert(condition) ((void)0)
#endif
