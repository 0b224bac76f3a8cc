// Under NVRTC its helpers would make uint64_t `long long`. Without the macro, they include <stdint.h>.
#ifndef PTXCACHE_NVRTC_TYPES
#undef __CUDACC_RTC__
#include <cuda_awbarrier_helpers.h>
#define __CUDACC_RTC__ 1
#endif
#include_next <cuda_awbarrier_primitives.h>
