/* exp, expm1, log and log1p (see elementary.h). Nothing here branches or reads a table, so loops vectorise. */
#ifndef DG_EXPONENTIAL_H
#define DG_EXPONENTIAL_H

#include "portable.h"

#define DG_LN2F 6.931472e-1f
#define DG_LN2F_LOW (-1.9046542e-9f)
#define DG_LN2 0.6931471805599453
#define DG_LN2_LOW 2.3190468138462996e-17

/* Adding 1.5 * 2^23 (or 2^52) rounds to an integer, and leaves that integer in the low bits. */
#define DG_ROUNDERF 12582912.0f
#define DG_ROUNDER 6755399441055744.0

/* 2^k, for k in the normal range. */
DG_FN float dg_pow2f(int32_t k) { return dg_bits_float((uint32_t)(k + 127) << 23); }
DG_FN double dg_pow2(int32_t k) { return dg_bits_double((uint64_t)(uint32_t)(k + 1023) << 52); }

/* (e^r - 1 - r) / r^2, for |r| <= ln(2) / 2. */
DG_FN float dg_exp_tailf(float r) {
    float p = 1.989108e-4f;
    p = fmaf(p, r, 1.3933731e-3f);
    p = fmaf(p, r, 8.3333105e-3f);
    p = fmaf(p, r, 4.1666463e-2f);
    p = fmaf(p, r, 1.6666667e-1f);
    p = fmaf(p, r, 5.0e-1f);
    return p;
}

DG_FN double dg_exp_tail(double r) {
    double p = 2.09147553258932e-09;
    p = fma(p, r, 2.5105312729622103e-08);
    p = fma(p, r, 2.755727347871858e-07);
    p = fma(p, r, 2.755725517000089e-06);
    p = fma(p, r, 2.480158732567746e-05);
    p = fma(p, r, 0.0001984126987500228);
    p = fma(p, r, 0.0013888888888883711);
    p = fma(p, r, 0.008333333333326084);
    p = fma(p, r, 0.04166666666666667);
    p = fma(p, r, 0.1666666666666667);
    p = fma(p, r, 0.5);
    return p;
}

/* The integer nearest to x / ln 2: returned as a float, and stored in k. */
DG_FN float dg_octavef(float x, int32_t* k) {
    float shifted = fmaf(x, 1.442695f, DG_ROUNDERF);
    *k = (int32_t)(dg_float_bits(shifted) - 0x4b400000u);
    return shifted - DG_ROUNDERF;
}

DG_FN double dg_octave(double x, int32_t* k) {
    double shifted = fma(x, 1.4426950408889634, DG_ROUNDER);
    *k = (int32_t)(uint32_t)dg_double_bits(shifted);
    return shifted - DG_ROUNDER;
}

/* e^x / 2^k, near 1. */
DG_FN float dg_exp_reducedf(float x, int32_t* k) {
    float n = dg_octavef(x, k);
    float r = fmaf(n, -DG_LN2F_LOW, fmaf(n, -DG_LN2F, x));
    return fmaf(fmaf(dg_exp_tailf(r), r, 1.0f), r, 1.0f);
}

/* An x past the overflow threshold counts as just past it. */
DG_FN float dg_exp_fractionf(float x, int32_t* k) { return dg_exp_reducedf(x < 89.0f ? x : 89.0f, k); }

DG_FN float dg_expf(float x) {
    int32_t k;
    float y = dg_exp_fractionf(x > -104.0f ? x : -104.0f, &k);
    /* Two factors reach the subnormals and infinity. */
    y = y * dg_pow2f(k >> 1) * dg_pow2f(k - (k >> 1));
    return x != x ? DG_NANF : y;
}

/* A third cheaper than dg_expf, with the same bits on [-87, 88]. It reaches 0 and infinity just beyond that
 * range, and takes NaN for -inf. */
DG_FN float dg_exp_normalf(float x) {
    int32_t k;
    float y = dg_exp_fractionf(x > -88.0f ? x : -88.0f, &k);
    return y * dg_pow2f(k);
}

DG_FN double dg_exp(double x) {
    double c = x > -746.0 ? x : -746.0;
    c = c < 710.0 ? c : 710.0;
    int32_t k;
    double n = dg_octave(c, &k);
    double r = fma(n, -DG_LN2_LOW, fma(n, -DG_LN2, c));
    double y = fma(fma(dg_exp_tail(r), r, 1.0), r, 1.0);
    y = y * dg_pow2(k >> 1) * dg_pow2(k - (k >> 1));
    return x != x ? DG_NAN : y;
}

/* 2^k (1 + r + r^2 tail) - 1, with the terms that cancel added first, and halved so that 2^k cannot overflow. */
DG_FN float dg_expm1f(float x) {
    float c = x > -20.0f ? x : -20.0f;
    c = c < 89.0f ? c : 89.0f;
    int32_t k;
    float n = dg_octavef(c, &k);
    float high = fmaf(n, -DG_LN2F, c), low = n * -DG_LN2F_LOW, r = high + low;
    float scale = dg_pow2f(k - 1);
    float y = 2.0f * fmaf(scale, fmaf(r * r, dg_exp_tailf(r), low), fmaf(scale, high, scale - 0.5f));
    y = fabsf(x) < 1e-8f ? x : y;
    return x != x ? DG_NANF : y;
}

DG_FN double dg_expm1(double x) {
    double c = x > -40.0 ? x : -40.0;
    c = c < 710.0 ? c : 710.0;
    int32_t k;
    double n = dg_octave(c, &k);
    double high = fma(n, -DG_LN2, c), low = n * -DG_LN2_LOW, r = high + low;
    double scale = dg_pow2(k - 1);
    double y = 2.0 * fma(scale, fma(r * r, dg_exp_tail(r), low), fma(scale, high, scale - 0.5));
    y = fabs(x) < 1e-17 ? x : y;
    return x != x ? DG_NAN : y;
}

/* The k that brings a positive normal x / 2^k into [sqrt(1/2), sqrt(2)). */
DG_FN int32_t dg_binadef(float x) { return (int32_t)(dg_float_bits(x) - 0x3f3504f3u) >> 23; }
DG_FN int32_t dg_binade(double x) { return (int32_t)((uint32_t)(dg_double_bits(x) >> 32) - 0x3fe6a09eu) >> 20; }

/* x / 2^k, where both x and the result are normal. */
DG_FN float dg_unscalef(float x, int32_t k) { return dg_bits_float(dg_float_bits(x) - ((uint32_t)k << 23)); }
DG_FN double dg_unscale(double x, int32_t k) {
    return dg_bits_double(dg_double_bits(x) - ((uint64_t)(uint32_t)k << 52));
}

/* log(2^k (1 + f)), for 1 + f in [sqrt(1/2), sqrt(2)]. The polynomial is (log(1 + f) - f + f^2 / 2) / f^3. */
DG_FN float dg_log_reducedf(float f, int32_t k) {
    float p = -7.902744e-2f;
    p = fmaf(p, f, 1.2622319e-1f);
    p = fmaf(p, f, -1.2998183e-1f);
    p = fmaf(p, f, 1.4214496e-1f);
    p = fmaf(p, f, -1.6641282e-1f);
    p = fmaf(p, f, 2.0001045e-1f);
    p = fmaf(p, f, -2.5000307e-1f);
    p = fmaf(p, f, 3.333333e-1f);
    p = fmaf(p, f, -0.5f);
    return fmaf((float)k, DG_LN2F, fmaf(p * f, f, f));
}

/* Here log(1 + f) = 2 atanh(s) with s = f / (2 + f), and the polynomial is (2 atanh(s) / s - 2) / s^2. */
DG_FN double dg_log_reduced(double f, int32_t k) {
    double s = f / (2.0 + f), z = s * s;
    double p = 0.14616585424888667;
    p = fma(p, z, 0.15331710618210767);
    p = fma(p, z, 0.18182889455674947);
    p = fma(p, z, 0.22222211130259878);
    p = fma(p, z, 0.2857142862600327);
    p = fma(p, z, 0.39999999999899444);
    p = fma(p, z, 0.666666666666667);
    return fma((double)k, DG_LN2, fma(s, fma(p, z, -f), (double)k * DG_LN2_LOW) + f);
}

/* y, if x is positive and finite; otherwise the logarithm of x. */
DG_FN float dg_log_edgesf(float x, float y) {
    y = x < DG_INFF ? y : DG_INFF;
    y = x == 0.0f ? -DG_INFF : y;
    return x >= 0.0f ? y : DG_NANF;
}

DG_FN double dg_log_edges(double x, double y) {
    y = x < DG_INF ? y : DG_INF;
    y = x == 0.0 ? -DG_INF : y;
    return x >= 0.0 ? y : DG_NAN;
}

DG_FN float dg_logf(float x) {
    float normal = x < 1e-30f ? x * 16777216.0f : x;
    int32_t k = dg_binadef(normal);
    return dg_log_edgesf(x, dg_log_reducedf(dg_unscalef(normal, k) - 1.0f, x < 1e-30f ? k - 24 : k));
}

DG_FN double dg_log(double x) {
    double normal = x < 1e-300 ? x * 9007199254740992.0 : x;
    int32_t k = dg_binade(normal);
    return dg_log_edges(x, dg_log_reduced(dg_unscale(normal, k) - 1.0, x < 1e-300 ? k - 53 : k));
}

/* 1 + x only picks k. The fraction is x / 2^k + (2^-k - 1), which keeps the low bits of x. */
DG_FN float dg_log1pf(float x) {
    int32_t k = dg_binadef(1.0f + x);
    float f = dg_unscalef(x, k) + (dg_pow2f(k < 64 ? -k : -64) - 1.0f);
    return dg_log_edgesf(1.0f + x, fabsf(x) < 1e-8f ? x : dg_log_reducedf(f, k));
}

DG_FN double dg_log1p(double x) {
    int32_t k = dg_binade(1.0 + x);
    double f = dg_unscale(x, k) + (dg_pow2(k < 128 ? -k : -128) - 1.0);
    return dg_log_edges(1.0 + x, fabs(x) < 1e-17 ? x : dg_log_reduced(f, k));
}

#endif
