// CCCL would make int64_t `long long` under NVRTC, and under nvcc it is `long`. This takes ours instead.
#ifdef PTXCACHE_NVRTC_TYPES
#include_next <cuda/std/__cuda/cstdint_prelude.h>
#else
#include "../../../limits.h"
#include "../../../stdint.h"
#endif
