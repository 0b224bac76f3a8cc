// As in <cmath>, a maths function works in double unless all its arguments are float.
// NVRTC on its own would work in float, or find the call ambiguous.
// Every other name here is a reserved one, so that no -D of the user's can change it.
namespace ptxcache_prelude {
template <class _A1> struct __number {};
#define PTXCACHE_INTEGER(T) template <> struct __number<T> { typedef double __integer, __any_number; };
PTXCACHE_INTEGER(bool) PTXCACHE_INTEGER(char) PTXCACHE_INTEGER(signed char) PTXCACHE_INTEGER(unsigned char)
PTXCACHE_INTEGER(short) PTXCACHE_INTEGER(unsigned short) PTXCACHE_INTEGER(int) PTXCACHE_INTEGER(unsigned)
PTXCACHE_INTEGER(long) PTXCACHE_INTEGER(unsigned long) PTXCACHE_INTEGER(long long) PTXCACHE_INTEGER(unsigned long long)
PTXCACHE_INTEGER(wchar_t)
#undef PTXCACHE_INTEGER
template <> struct __number<float> { typedef double __any_number; };
template <> struct __number<double> { typedef double __any_number; };
}

#define PTXCACHE_INLINE __device__ __forceinline__
#define PTXCACHE_ANY(T) typename ptxcache_prelude::__number<T>::__any_number
#define PTXCACHE_TWO_AS(name, builtin) \
    template <class _A1, class _A2> \
    PTXCACHE_INLINE PTXCACHE_ANY(_A1) name(_A1 __a1, _A2 __a2, PTXCACHE_ANY(_A2)* = 0) { \
        return builtin((double)__a1, (double)__a2); \
    }
#define PTXCACHE_TWO(name) PTXCACHE_TWO_AS(name, name)
PTXCACHE_TWO(atan2) PTXCACHE_TWO(fdim) PTXCACHE_TWO(fmax) PTXCACHE_TWO(fmin)
PTXCACHE_TWO(fmod) PTXCACHE_TWO(hypot) PTXCACHE_TWO(nextafter) PTXCACHE_TWO(remainder)
PTXCACHE_TWO(copysign)
template <class _A1, class _A2>
PTXCACHE_INLINE PTXCACHE_ANY(_A1) remquo(_A1 __a1, _A2 __a2, int* __quotient, PTXCACHE_ANY(_A2)* = 0) {
    return remquo((double)__a1, (double)__a2, __quotient);
}
template <class _A1, class _A2, class _A3>
PTXCACHE_INLINE PTXCACHE_ANY(_A1) fma(_A1 __a1, _A2 __a2, _A3 __a3, PTXCACHE_ANY(_A2)* = 0, PTXCACHE_ANY(_A3)* = 0) {
    return fma((double)__a1, (double)__a2, (double)__a3);
}

#if __cplusplus >= 201103L
#define PTXCACHE_ONE(name) \
    template <class _A1, class _Double = typename ptxcache_prelude::__number<_A1>::__integer> \
    PTXCACHE_INLINE decltype(name(0.0)) name(_A1 __a1) { return name((_Double)__a1); }
PTXCACHE_ONE(acos) PTXCACHE_ONE(acosh) PTXCACHE_ONE(asin) PTXCACHE_ONE(asinh)
PTXCACHE_ONE(atan) PTXCACHE_ONE(atanh) PTXCACHE_ONE(cbrt) PTXCACHE_ONE(ceil)
PTXCACHE_ONE(cos) PTXCACHE_ONE(cosh) PTXCACHE_ONE(erf) PTXCACHE_ONE(erfc)
PTXCACHE_ONE(exp) PTXCACHE_ONE(exp2) PTXCACHE_ONE(expm1) PTXCACHE_ONE(fabs)
PTXCACHE_ONE(floor) PTXCACHE_ONE(ilogb) PTXCACHE_ONE(lgamma) PTXCACHE_ONE(llrint)
PTXCACHE_ONE(llround) PTXCACHE_ONE(log) PTXCACHE_ONE(log10) PTXCACHE_ONE(log1p)
PTXCACHE_ONE(log2) PTXCACHE_ONE(logb) PTXCACHE_ONE(lrint) PTXCACHE_ONE(lround)
PTXCACHE_ONE(nearbyint) PTXCACHE_ONE(rint) PTXCACHE_ONE(round) PTXCACHE_ONE(sin)
PTXCACHE_ONE(sinh) PTXCACHE_ONE(sqrt) PTXCACHE_ONE(tan) PTXCACHE_ONE(tanh)
PTXCACHE_ONE(tgamma) PTXCACHE_ONE(trunc)
#undef PTXCACHE_ONE

// NVRTC has pow(float, int) and pow(double, int) built in, which nvcc has only before C++11. An overload
// cannot be taken away, so `pow` gets another name, with the right ones.
#ifndef PTXCACHE_NVRTC_POW
PTXCACHE_INLINE float ptxcache_pow(float __a1, float __a2) { return pow(__a1, __a2); }
PTXCACHE_INLINE double ptxcache_pow(double __a1, double __a2) { return pow(__a1, __a2); }
PTXCACHE_TWO_AS(ptxcache_pow, pow)
#define pow ptxcache_pow
#endif
#endif

#undef PTXCACHE_TWO
#undef PTXCACHE_TWO_AS
#undef PTXCACHE_ANY
#undef PTXCACHE_INLINE
