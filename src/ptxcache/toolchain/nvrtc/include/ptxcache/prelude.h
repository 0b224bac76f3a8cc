// Comes before every source. It gives NVRTC what nvcc has without an #include, with nvcc's meaning.
// The recipe's number in toolchain/tools.py has to rise whenever this changes what a source means.
#include "overloads.h"
#include "../climits"
#include "../cmath"
#include "../cstddef"
#include "../cstdlib"

#ifdef __LP64__
#undef NULL
#define NULL 0L
#endif

typedef unsigned char u_char, u_int8_t;
typedef unsigned short ushort, u_short, u_int16_t;
typedef unsigned int uint, u_int, u_int32_t;
typedef unsigned long ulong, u_long;
typedef long ssize_t, off_t;
#if !defined(PTXCACHE_NVRTC_TYPES) && defined(__LP64__)
typedef signed char int8_t;
typedef short int16_t;
typedef int int32_t;
typedef long int64_t;
typedef unsigned long u_int64_t;
#endif
