// The part of <surface_functions.h> that device code can use, for NVRTC.
#ifndef PTXCACHE_SURFACE_FUNCTIONS_H
#define PTXCACHE_SURFACE_FUNCTIONS_H
// The functions are built in. PyCUDA's headers include this file, which CUDA 13's wheels lack.
#endif
