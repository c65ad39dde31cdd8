/* The element types that C lacks: 16-bit floats, kept as their bits, and complex numbers. */
#ifndef DG_NUMBERS_H
#define DG_NUMBERS_H
#include "portable.h"

typedef struct { uint16_t bits; } dg_float16;
typedef struct { uint16_t bits; } dg_bfloat16;
typedef struct { float re, im; } dg_complex64;
typedef struct { double re, im; } dg_complex128;

/* Integers in the order of the floats, which settles that -0 < +0. A NaN comes last, or else first. */
#define DG_ORDER(name, Float, Word, Unsigned, bits_of)                                       \
    DG_FN Word name##_reflected(Word bits) { return bits ^ (Word)((Unsigned)(bits >> (8 * sizeof(Word) - 1)) >> 1); } \
    DG_FN Word name(Float x, bool nan_last) {                                                \
        const Word highest = (Word)(~(Unsigned)0 >> 1);                                      \
        return x != x ? (nan_last ? highest : ~highest) : name##_reflected((Word)bits_of(x)); \
    }
DG_ORDER(dg_order32, float, int32_t, uint32_t, dg_float_bits)
DG_ORDER(dg_order64, double, int64_t, uint64_t, dg_double_bits)

DG_FN float dg_from_bfloat16(dg_bfloat16 x) { return dg_bits_float((uint32_t)x.bits << 16); }

/* Both narrowings round to nearest, ties to even, and give one NaN. */
DG_FN dg_bfloat16 dg_to_bfloat16(float x) {
    dg_bfloat16 result;
#if __CUDA_ARCH__ >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    result.bits = x != x ? 0x7fc0u : result.bits;
#else
    const uint32_t bits = dg_float_bits(x);
    result.bits = (uint16_t)(x != x ? 0x7fc0u : (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16);
#endif
    return result;
}

DG_FN float dg_from_float16(dg_float16 x) {
#if DG_GPU && !defined(__HIP__) && !defined(__HIPCC_RTC__) && defined(__CUDA_ARCH__)
    float wide;
    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
    return wide;
#else
    const uint32_t magnitude = x.bits & 0x7fffu, shifted = magnitude << 13;
    const float subnormal = (float)(int32_t)magnitude * 0x1p-24f;
    const uint32_t normal = shifted + (magnitude >= 0x7c00u ? 224u << 23 : 112u << 23);
    const uint32_t bits = magnitude < 0x400u ? dg_float_bits(subnormal) : normal;
    return dg_bits_float(bits | (uint32_t)(x.bits & 0x8000u) << 16);
#endif
}

DG_FN dg_float16 dg_to_float16(float x) {
    dg_float16 result;
#if DG_GPU && !defined(__HIP__) && !defined(__HIPCC_RTC__) && defined(__CUDA_ARCH__)
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(result.bits) : "f"(x));
    result.bits = x != x ? 0x7e00u : result.bits;
#else
    const uint32_t bits = dg_float_bits(x), magnitude = bits & 0x7fffffffu;
    /* Adding a half leaves a float whose last place is the subnormals' 2^-24, so the adder rounds. */
    const uint32_t subnormal = dg_float_bits(dg_bits_float(magnitude) + 0.5f) - 0x3f000000u;
    const uint32_t normal = (magnitude - (112u << 23) + 0xfffu + (magnitude >> 13 & 1u)) >> 13;
    const uint32_t narrow = magnitude < 113u << 23 ? subnormal : normal < 0x7c00u ? normal : 0x7c00u;
    result.bits = (uint16_t)(x != x ? 0x7e00u : narrow | (bits >> 16 & 0x8000u));
#endif
    return result;
}

#endif
