// As in <cmath>, a maths function works in double unless all its arguments are float.
// NVRTC on its own would work in float, or find the call ambiguous.
namespace ptxcache_prelude {
template <class T> struct number {};
#define PTXCACHE_INTEGER(T) template <> struct number<T> { typedef double integer, any; };
PTXCACHE_INTEGER(bool) PTXCACHE_INTEGER(char) PTXCACHE_INTEGER(signed char) PTXCACHE_INTEGER(unsigned char)
PTXCACHE_INTEGER(short) PTXCACHE_INTEGER(unsigned short) PTXCACHE_INTEGER(int) PTXCACHE_INTEGER(unsigned)
PTXCACHE_INTEGER(long) PTXCACHE_INTEGER(unsigned long) PTXCACHE_INTEGER(long long) PTXCACHE_INTEGER(unsigned long long)
PTXCACHE_INTEGER(wchar_t)
#undef PTXCACHE_INTEGER
template <> struct number<float> { typedef double any; };
template <> struct number<double> { typedef double any; };
}

#define PTXCACHE_INLINE __device__ __forceinline__
#define PTXCACHE_ANY(T) typename ptxcache_prelude::number<T>::any
#define PTXCACHE_TWO_AS(name, builtin) \
    template <class A, class B> PTXCACHE_INLINE PTXCACHE_ANY(A) name(A a, B b, PTXCACHE_ANY(B)* = 0) { \
        return builtin((double)a, (double)b); \
    }
#define PTXCACHE_TWO(name) PTXCACHE_TWO_AS(name, name)
PTXCACHE_TWO(atan2) PTXCACHE_TWO(fdim) PTXCACHE_TWO(fmax) PTXCACHE_TWO(fmin)
PTXCACHE_TWO(fmod) PTXCACHE_TWO(hypot) PTXCACHE_TWO(nextafter) PTXCACHE_TWO(remainder)
PTXCACHE_TWO(copysign)
template <class A, class B> PTXCACHE_INLINE PTXCACHE_ANY(A) remquo(A a, B b, int* quotient, PTXCACHE_ANY(B)* = 0) {
    return remquo((double)a, (double)b, quotient);
}
template <class A, class B, class C>
PTXCACHE_INLINE PTXCACHE_ANY(A) fma(A a, B b, C c, PTXCACHE_ANY(B)* = 0, PTXCACHE_ANY(C)* = 0) {
    return fma((double)a, (double)b, (double)c);
}

#if __cplusplus >= 201103L
#define PTXCACHE_ONE(name) \
    template <class A, class Double = typename ptxcache_prelude::number<A>::integer> \
    PTXCACHE_INLINE decltype(name(0.0)) name(A a) { return name((Double)a); }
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
PTXCACHE_INLINE float ptxcache_pow(float a, float b) { return pow(a, b); }
PTXCACHE_INLINE double ptxcache_pow(double a, double b) { return pow(a, b); }
PTXCACHE_TWO_AS(ptxcache_pow, pow)
#define pow ptxcache_pow
#endif
#endif

#undef PTXCACHE_TWO
#undef PTXCACHE_TWO_AS
#undef PTXCACHE_ANY
#undef PTXCACHE_INLINE
