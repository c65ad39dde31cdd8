/* log(sum of exp(x)) (see operators.h). The sum is kept relative to its largest term, e^peak, so a combination
 * costs one exponential, and only the output takes a logarithm. */
#if DG_LOGADDEXP

/* e^-|a - b|. Infinities of one sign give 0, which leaves their sum at that infinity. */
DG_FN dg_scalar dg_ratio(dg_scalar a, dg_scalar b) {
    const dg_scalar gap = -DG_MATH(fabs)(a - b);
#if DG_FLOAT_BITS == 32
    int32_t k;
    const float fraction = dg_exp_reducedf(gap > -88.0f ? gap : -88.0f, &k);
    return fraction * dg_pow2f(k);
#else
    return dg_exp(gap > -DG_INF ? gap : -DG_INF);
#endif
}

#if DG_COMPLEX
/* The sum is e^peak (re + i im). */
#define DG_FIELDS(field) field(dg_scalar, peak) field(dg_scalar, re) field(dg_scalar, im)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value z) {
    dg_partial p = {z.re, 0, 0};
    if (z.re != z.re || z.im != z.im) {
        p.re = p.im = z.re + z.im;
    } else if (z.re > -DG_INFINITE) {
        DG_MATH(dg_sincos)(z.im, &p.im, &p.re);
    }
    return p;
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    const dg_scalar ratio = a.peak == b.peak ? 1 : dg_ratio(a.peak, b.peak);
    const bool first = a.peak >= b.peak;
    dg_partial p = {first ? a.peak : b.peak,
                    DG_MATH(fma)(first ? b.re : a.re, ratio, first ? a.re : b.re),
                    DG_MATH(fma)(first ? b.im : a.im, ratio, first ? a.im : b.im)};
    return p;
}
DG_FN dg_value dg_lower(dg_partial p) {
    const dg_scalar gain = DG_MATH(dg_log)(DG_MATH(fma)(p.re, p.re, p.im * p.im)) / 2;
    return dg_complex(p.peak + gain, DG_MATH(dg_atan2)(p.im, p.re));
}
DG_FN dg_partial dg_identity(void) { dg_partial p = {-DG_INFINITE, 0, 0}; return p; }

#else
/* The sum is e^peak (1 + rest), which keeps a small rest exact. A NaN travels in the peak. */
#define DG_FIELDS(field) field(dg_scalar, peak) field(dg_scalar, rest)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value x) { dg_partial p = {x, 0}; return p; }
DG_FN dg_scalar dg_higher_or_nan(dg_scalar a, dg_scalar b) {
#if DG_FLOAT_BITS == 32 && __CUDA_ARCH__ >= 800
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
#else
    return (a >= b) | (a != a) ? a : b;
#endif
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    const dg_scalar ratio = dg_ratio(a.peak, b.peak);
    const bool first = a.peak >= b.peak;
    dg_partial p = {dg_higher_or_nan(a.peak, b.peak),
                    (first ? a.rest : b.rest) + DG_MATH(fma)(first ? b.rest : a.rest, ratio, ratio)};
    return p;
}
/* log1p without its edge cases: the rest lies between 0 and the number of terms. */
DG_FN dg_value dg_lower(dg_partial p) {
    const int32_t k = DG_MATH(dg_binade)(1 + p.rest);
    const dg_scalar fraction = DG_MATH(dg_unscale)(p.rest, k) + (DG_MATH(dg_pow2)(-k) - 1);
    return p.peak + DG_MATH(dg_log_reduced)(fraction, k);
}
DG_FN dg_partial dg_identity(void) { return dg_lift(-DG_INFINITE); }
#endif
#endif
