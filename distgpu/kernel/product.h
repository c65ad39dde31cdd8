/* Products of floats (see operators.h), as a fraction in [1, 2) times two to a 64-bit power, so that no
 * partial product overflows or underflows. Zeros, infinities and NaNs stay in the fraction as they are. */
#if (DG_PROD || DG_COMPOUND) && DG_FLOAT_BITS

DG_FN int32_t dg_exponent_of(dg_scalar x) {
    return ((int32_t)(dg_bits(x) >> DG_FRACTION_BITS) & (2 * DG_BIAS + 1)) - DG_BIAS;
}

/* The first factor is exact for a fraction of 1 or more, so the result is rounded once. */
DG_FN dg_scalar dg_scaled(dg_scalar x, int32_t k) {
    return x * DG_MATH(dg_pow2)(k >> 1) * DG_MATH(dg_pow2)(k - (k >> 1));
}

DG_FN int32_t dg_within_reach(int64_t exponent) {
    const int64_t above = exponent > 2 - 2 * DG_BIAS ? exponent : 2 - 2 * DG_BIAS;
    return (int32_t)(above < 2 * DG_BIAS ? above : 2 * DG_BIAS);
}
#endif

#if DG_PROD && DG_FLOAT_BITS
#if DG_COMPLEX
/* The larger part is the one that lies in [1, 2). */
#define DG_FIELDS(field) field(int64_t, exponent) field(dg_scalar, re) field(dg_scalar, im)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value z) {
    const dg_scalar larger = DG_MATH(fabs)(z.re) > DG_MATH(fabs)(z.im) ? z.re : z.im;
    const bool subnormal = dg_exponent_of(larger) == -DG_BIAS;
    const int32_t k = dg_exponent_of(subnormal ? larger * 0x1p64f : larger) - (subnormal ? 64 : 0);
    dg_partial p = {k, dg_scaled(z.re, -k), dg_scaled(z.im, -k)};
    return p;
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    dg_partial p = dg_lift(dg_times(dg_complex(a.re, a.im), dg_complex(b.re, b.im)));
    p.exponent += a.exponent + b.exponent;
    return p;
}
DG_FN dg_value dg_lower(dg_partial p) {
    const int32_t k = dg_within_reach(p.exponent);
    return dg_complex(dg_scaled(p.re, k), dg_scaled(p.im, k));
}
DG_FN dg_partial dg_identity(void) { dg_partial p = {0, 1, 0}; return p; }

#else
#define DG_FIELDS(field) field(int64_t, exponent) field(dg_scalar, fraction)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value x) {
    const bool subnormal = DG_MATH(fabs)(x) < DG_MATH(dg_pow2)(1 - DG_BIAS);
    const dg_scalar normal = subnormal ? x * 0x1p64f : x;
    const int32_t k = dg_exponent_of(normal);
    const bool special = (uint32_t)(k + DG_BIAS - 1) >= 2 * DG_BIAS;
    dg_partial p = {subnormal ? k - 64 : k, special ? x : DG_MATH(dg_unscale)(normal, k)};
    return p;
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    const dg_scalar product = a.fraction * b.fraction;
    const bool carries = DG_MATH(fabs)(product) >= 2;
    dg_partial p = {a.exponent + b.exponent + (carries ? 1 : 0), carries ? product * 0.5f : product};
    return p;
}
DG_FN dg_value dg_lower(dg_partial p) { return dg_scaled(p.fraction, dg_within_reach(p.exponent)); }
DG_FN dg_partial dg_identity(void) { dg_partial p = {0, 1}; return p; }
#endif
#endif
