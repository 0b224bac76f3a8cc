// The driver's header declares host functions, which NVRTC refuses. Its types are what device code wants.
// On Windows each function is marked __stdcall. Posing as Windows lets us mark them __device__ instead.
#pragma once
#ifdef _WIN32
#define PTXCACHE_REALLY_WINDOWS
#endif
#include "stdint.h"
#include "stdlib.h"
#define _WIN32 1
// Callback types are marked __stdcall too, through CUDA_CB, and must stay unmarked. A macro is not expanded
// within itself, so the argument below stays `CUDA_CB` for a callback, and becomes `__stdcall` for a function.
#define __stdcall PTXCACHE_MARK(CUDA_CB)
#define PTXCACHE_MARK(expanded) PTXCACHE_MARK_FOR(expanded)
#define PTXCACHE_MARK_FOR(name) PTXCACHE_MARK_##name
#define PTXCACHE_MARK_CUDA_CB
#define PTXCACHE_MARK___stdcall __device__
#include_next <cuda.h>
#undef __stdcall
#undef CUDA_CB
#define CUDA_CB
#ifndef PTXCACHE_REALLY_WINDOWS
#undef _WIN32
#endif
