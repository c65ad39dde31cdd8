/* Where the arithmetic of Python and NumPy is not C's. What `jit` writes calls these. */
#ifndef DG_PYTHON_H
#define DG_PYTHON_H
#include "prelude.h"

/* Division rounds down, and gives 0 where C would trap. */
#define DG_DIVISION(T, U, n)                                                               \
    DG_FN T dg_remainder_int##n(T a, T b) {                                                \
        const T rest = b == 0 || b == -1 ? 0 : a % b;                                      \
        return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;                       \
    }                                                                                      \
    DG_FN T dg_floor_divide_int##n(T a, T b) {                                             \
        return b == 0 ? 0 : b == -1 ? (T)(0 - (U)a) : a / b - (a % b != 0 && (a < 0) != (b < 0)); \
    }                                                                                      \
    DG_FN U dg_remainder_uint##n(U a, U b) { return b ? a % b : 0; }                       \
    DG_FN U dg_floor_divide_uint##n(U a, U b) { return b ? a / b : 0; }
DG_DIVISION(int32_t, uint32_t, 32)
DG_DIVISION(int64_t, uint64_t, 64)

/* The quotient is worked out from the exact remainder, so that the two fit together. */
#define DG_FLOAT_DIVISION(T, n)                                                   \
    DG_FN T dg_remainder_float##n(T a, T b) {                                     \
        const T rest = fmod(a, b);                                                \
        return rest == 0 ? copysign((T)0, b) : (rest < 0) != (b < 0) ? rest + b : rest; \
    }                                                                             \
    DG_FN T dg_floor_divide_float##n(T a, T b) {                                  \
        if (b == 0) return a / b;                                                 \
        const T rest = fmod(a, b), near = (a - rest) / b - (T)(rest != 0 && (rest < 0) != (b < 0)); \
        const T whole = floor(near);                                              \
        return near == 0 ? copysign((T)0, a / b) : near - whole > (T)0.5f ? whole + 1 : whole; \
    }
DG_FLOAT_DIVISION(float, 32)
DG_FLOAT_DIVISION(double, 64)

DG_FN uint64_t dg_left_shift(uint64_t a, uint64_t n) { return n < 64 ? a << n : 0; }
DG_FN uint64_t dg_right_shift_uint(uint64_t a, uint64_t n) { return n < 64 ? a >> n : 0; }
DG_FN int64_t dg_right_shift_int(int64_t a, uint64_t n) { return a >> (n < 64 ? n : 63); }

DG_FN uint64_t dg_power(uint64_t base, uint64_t exponent) {
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base) result *= exponent & 1 ? base : 1;
    return result;
}

/* Negative, zero or positive, as a - b is. */
DG_FN int32_t dg_compare(int64_t a, uint64_t b) { return a < 0 || (uint64_t)a < b ? -1 : (uint64_t)a > b; }

DG_FN uint64_t dg_to_uint64(double x) { return x < 0 ? (uint64_t)(int64_t)x : (uint64_t)x; }

/* 16-bit floats are held as floats, and rounded after each operation. */
DG_FN float dg_round_float16(float x) { return dg_from_float16(dg_to_float16(x)); }
DG_FN float dg_round_bfloat16(float x) { return dg_from_bfloat16(dg_to_bfloat16(x)); }

/* A float that is inexact gets an odd last bit, so that rounding it again gives what rounding once would. */
DG_FN float dg_odd_float(double x) {
    const float near = (float)x;
    return x != x || (double)near == x ? near : dg_bits_float((dg_float_bits(near) - (fabs((double)near) > fabs(x))) | 1u);
}

DG_FN dg_complex64 dg_to_complex64(dg_complex128 z) { return dg_cmake64((float)z.re, (float)z.im); }
DG_FN dg_complex128 dg_to_complex128(dg_complex64 z) { return dg_cmake128(z.re, z.im); }

#if DG_HOST
int printf(const char*, ...), fflush(void*);
#define dg_print(...) (printf(__VA_ARGS__), fflush(0))
#else
#define dg_print printf
#endif
#if DG_GPU
#define DG_LONG "ll"
#else
#define DG_LONG "l"
#endif

#endif
