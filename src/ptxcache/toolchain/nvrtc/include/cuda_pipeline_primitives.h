// Under NVRTC this header would make uint64_t `long long`. Without the macro, it includes <stdint.h>.
#ifdef PTXCACHE_NVRTC_TYPES
#include_next <cuda_pipeline_primitives.h>
#else
#undef __CUDACC_RTC__
#include_next <cuda_pipeline_primitives.h>
#define __CUDACC_RTC__ 1
#endif
