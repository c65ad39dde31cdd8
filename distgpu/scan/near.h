/* A dg_near is a partial within one thread's or vector lane's run of at most 64 elements. It gives the same bits
 * as a dg_partial, which for most operators it is. */
#include "arrays.h"

#define DG_NEAR_PRODUCT (DG_PROD && DG_FLOAT_BITS && !DG_COMPLEX && !DG_SEVERAL)
#if DG_NEAR_PRODUCT || (DG_LINEAR && !DG_COMPLEX)
/* A tame element of the first input is so near 1 that it serves as its own fraction in a run of up to 8: its distance
 * is below DG_TAME_DISTANCE. The run then shares one exponent. */
#define DG_TAMES 1
#define DG_TAME_EXPONENT ((DG_BIAS - 1) / 9)
#define DG_TAME_DISTANCE ((dg_word)(4 * DG_TAME_EXPONENT) << DG_FRACTION_BITS)
DG_FN dg_word dg_distance(DG_IN x) {
    return (dg_bits(DG_WIDEN(DG_IN_FORM, x)) << 1) - (dg_bits(DG_MATH(dg_pow2)(-DG_TAME_EXPONENT)) << 1);
}
DG_FN bool dg_all_tame(const DG_IN* x, const int count) {
    dg_word furthest = 0;
    for (int i = 0; i < count; i++) furthest = dg_distance(x[i]) > furthest ? dg_distance(x[i]) : furthest;
    return furthest < DG_TAME_DISTANCE;
}
#else
#define DG_TAMES 0
#define dg_all_tame(x, count) false
#endif

#if DG_NEAR_PRODUCT
/* So few fractions need no normalising, and an exponent far out of range need not be exact. */
#define DG_NEAR_FIELDS(field) field(int32_t, exponent) field(dg_scalar, fraction)
typedef struct { DG_NEAR_FIELDS(DG_MEMBER) } dg_near;
#define DG_CLAMP(k, low, high) ((k) < (low) ? (low) : (k) > (high) ? (high) : (k))

DG_FN dg_near dg_near_of(int32_t exponent, dg_scalar fraction) { dg_near p = {exponent, fraction}; return p; }
DG_FN dg_near dg_near_read(dg_in x) {
    const dg_partial p = dg_read(x);
    return dg_near_of((int32_t)p.exponent, p.fraction);
}
DG_FN dg_near dg_near_combine(dg_near a, dg_near b, bool tame) {
    return dg_near_of(a.exponent + b.exponent, a.fraction * b.fraction);
}
DG_FN dg_near dg_to_near(dg_partial p) {
    return dg_near_of((int32_t)DG_CLAMP(p.exponent, -(1 << 20), 1 << 20), p.fraction);
}
DG_FN dg_partial dg_from_near(dg_near p, bool tame) {
    dg_partial normal = dg_lift(p.fraction);
    normal.exponent = (int32_t)normal.exponent + p.exponent;
    return normal;
}
/* The first product is exact unless the second gives zero or infinity anyway. */
DG_FN dg_out dg_near_result(dg_near p, bool exclusive) {
    const int32_t second = DG_CLAMP(p.exponent, 1 - DG_BIAS, DG_BIAS), rest = p.exponent - second;
    const int32_t first = DG_CLAMP(rest, 1 - DG_BIAS, DG_BIAS);
    return dg_narrow(p.fraction * DG_MATH(dg_pow2)(first) * DG_MATH(dg_pow2)(second));
}
DG_FN dg_near dg_leaf(dg_in x, bool tame) { return tame ? dg_near_of(0, DG_WIDEN(DG_IN_FORM, x)) : dg_near_read(x); }
DG_FN dg_near dg_near_known(dg_near p, bool tame) { return dg_near_of(tame ? 0 : p.exponent, p.fraction); }

#else
#define DG_NEAR_FIELDS DG_MEMBERS
typedef dg_partial dg_near;
#define dg_near_known(p, tame) (p)
#define dg_to_near(p) (p)
#define dg_near_result dg_result

#if DG_TAMES
/* Of a prefix, which is only ever the left operand, nothing but `b` is used. */
DG_FN dg_near dg_leaf(dg_in x, bool tame) { return tame ? dg_read_tame(x) : dg_read(x); }
DG_FN dg_near dg_near_combine(dg_near left, dg_near right, bool tame) {
    const dg_near p = {left.fraction * right.fraction, DG_MATH(fma)(right.fraction, left.b, right.b), 0};
    return tame ? p : dg_combine(left, right);
}
DG_FN dg_partial dg_from_near(dg_near p, bool tame) {
    const int32_t k = dg_exponent_of(p.fraction);
    const dg_partial normal = {DG_MATH(dg_unscale)(p.fraction, k), p.b, k};
    return tame ? normal : p;
}
#else
#define dg_leaf(x, tame) dg_read(x)
#define dg_near_combine(a, b, tame) dg_combine(a, b)
#define dg_from_near(p, tame) (p)
#endif
#endif
