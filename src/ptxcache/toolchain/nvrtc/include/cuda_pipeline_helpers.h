// Under NVRTC this header would make uint64_t `long long`. Without the macro, it includes <stdint.h>.
#ifdef PTXCACHE_NVRTC_TYPES
#include_next <cuda_pipeline_helpers.h>
#else
#pragma push_macro("__CUDACC_RTC__")
#undef __CUDACC_RTC__
#include_next <cuda_pipeline_helpers.h>
#pragma pop_macro("__CUDACC_RTC__")
#endif
