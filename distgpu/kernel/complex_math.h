/* Complex arithmetic. dg_cmul takes either type, and dg_cmul64 and dg_cmul128 one each. */
#ifndef DG_COMPLEX_MATH_H
#define DG_COMPLEX_MATH_H
#include "numbers.h"
#include "standard_math.h"

/* A product is fused on purpose: gcc fuses a vectorised one whatever it is told, and all backends are to agree. */
#define DG_COMPLEX_MATH(n, Z, R, fused)                                                                        \
    DG_FN Z dg_cmake##n(R re, R im) { Z z = {re, im}; return z; }                                              \
    DG_FN Z dg_cadd##n(Z a, Z b) { return dg_cmake##n(a.re + b.re, a.im + b.im); }                             \
    DG_FN Z dg_csub##n(Z a, Z b) { return dg_cmake##n(a.re - b.re, a.im - b.im); }                             \
    DG_FN Z dg_cneg##n(Z a) { return dg_cmake##n(-a.re, -a.im); }                                              \
    DG_FN Z dg_conj##n(Z a) { return dg_cmake##n(a.re, -a.im); }                                               \
    DG_FN Z dg_cscale##n(Z a, R b) { return dg_cmake##n(a.re * b, a.im * b); }                                 \
    DG_FN Z dg_cmul##n(Z a, Z b) {                                                                             \
        return dg_cmake##n(fused(a.re, b.re, -(a.im * b.im)), fused(a.re, b.im, a.im * b.re));                 \
    }                                                                                                          \
    /* Smith's method: no square of the divisor is formed, which might overflow. */                            \
    DG_FN Z dg_cdiv##n(Z a, Z b) {                                                                             \
        if (b.re == 0 && b.im == 0) return dg_cmake##n(a.re / fabs(b.re), a.im / fabs(b.re));                  \
        const bool flat = fabs(b.re) >= fabs(b.im);                                                            \
        const R large = flat ? b.re : b.im, small = flat ? b.im : b.re, ratio = small / large;                 \
        const Z turned = dg_cmul##n(a, flat ? dg_cmake##n(1, -ratio) : dg_cmake##n(ratio, -1));                \
        return dg_cscale##n(turned, 1 / (large + small * ratio));                                              \
    }                                                                                                          \
    DG_FN R dg_cabs##n(Z a) { return hypot(a.re, a.im); }                                                      \
    DG_FN R dg_carg##n(Z a) { return atan2(a.im, a.re); }                                                      \
    DG_FN Z dg_cexp##n(Z a) {                                                                                  \
        const R length = exp(a.re);                                                                            \
        return dg_cmake##n(length * cos(a.im), a.im == 0 ? a.im : length * sin(a.im));                         \
    }                                                                                                          \
    DG_FN Z dg_clog##n(Z a) { return dg_cmake##n(log(dg_cabs##n(a)), dg_carg##n(a)); }                         \
    DG_FN Z dg_csqrt##n(Z a) {                                                                                 \
        const R large = sqrt(fabs(a.re) / 2 + dg_cabs##n(a) / 2), small = large == 0 ? 0 : fabs(a.im) / (2 * large); \
        return dg_cmake##n(a.re < 0 ? small : large, copysign(a.re < 0 ? large : small, a.im));                \
    }
DG_COMPLEX_MATH(64, dg_complex64, float, fmaf)
DG_COMPLEX_MATH(128, dg_complex128, double, fma)

#if DG_HOST
#define DG_COMPLEX_FORM(name, z) __builtin_choose_expr(sizeof(z) == 8, name##64, name##128)
#else
#define DG_COMPLEX_FORM(name, z) name##_of
#define DG_UNARY(name, Result, Z, n) DG_OVERLOADED Result name##_of(Z a) { return name##n(a); }
#define DG_BINARY(name, Second, Z, n) DG_OVERLOADED Z name##_of(Z a, Second b) { return name##n(a, b); }
#define DG_COMPLEX_FORMS(n, Z, R)                                                                                    \
    DG_BINARY(dg_cadd, Z, Z, n) DG_BINARY(dg_csub, Z, Z, n) DG_BINARY(dg_cmul, Z, Z, n) DG_BINARY(dg_cdiv, Z, Z, n)  \
    DG_BINARY(dg_cscale, R, Z, n) DG_UNARY(dg_cneg, Z, Z, n) DG_UNARY(dg_conj, Z, Z, n) DG_UNARY(dg_cabs, R, Z, n)   \
    DG_UNARY(dg_carg, R, Z, n) DG_UNARY(dg_cexp, Z, Z, n) DG_UNARY(dg_clog, Z, Z, n) DG_UNARY(dg_csqrt, Z, Z, n)
DG_COMPLEX_FORMS(64, dg_complex64, float)
DG_COMPLEX_FORMS(128, dg_complex128, double)
#endif
#define dg_cadd(a, b) DG_COMPLEX_FORM(dg_cadd, a)(a, b)
#define dg_csub(a, b) DG_COMPLEX_FORM(dg_csub, a)(a, b)
#define dg_cmul(a, b) DG_COMPLEX_FORM(dg_cmul, a)(a, b)
#define dg_cdiv(a, b) DG_COMPLEX_FORM(dg_cdiv, a)(a, b)
#define dg_cscale(a, b) DG_COMPLEX_FORM(dg_cscale, a)(a, b)
#define dg_cneg(a) DG_COMPLEX_FORM(dg_cneg, a)(a)
#define dg_conj(a) DG_COMPLEX_FORM(dg_conj, a)(a)
#define dg_cabs(a) DG_COMPLEX_FORM(dg_cabs, a)(a)
#define dg_carg(a) DG_COMPLEX_FORM(dg_carg, a)(a)
#define dg_cexp(a) DG_COMPLEX_FORM(dg_cexp, a)(a)
#define dg_clog(a) DG_COMPLEX_FORM(dg_clog, a)(a)
#define dg_csqrt(a) DG_COMPLEX_FORM(dg_csqrt, a)(a)

#endif
