#include "value.h"
template <class T> __global__ void fill(T* x) { *x = twice(VALUE); }
