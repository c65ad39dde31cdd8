/* The operators of scans and reductions, for every backend. _operators.py picks one with its defines.
 *
 * An operator works on a dg_partial, the state of a partial result, whose members DG_FIELDS lists:
 *
 *   dg_lift(value)      the partial result of one value
 *   dg_combine(a, b)    that of two neighbouring ranges, a before b
 *   dg_lower(partial)   its value
 *   dg_identity()       changes nothing under dg_combine
 *
 * None of them branches, so loops over them vectorise; the exception is the complex log-add-exp. */
#ifndef DG_OPERATORS_H
#define DG_OPERATORS_H
#include "elementary.h"
#include "elements.h"

#define DG_MEMBER(Type, name) Type name;
#define DG_DECLARE_PARTIAL typedef struct { DG_FIELDS(DG_MEMBER) } dg_partial;

#if DG_SUM && DG_COMPLEX
#define DG_FIELDS(field) field(dg_scalar, re) field(dg_scalar, im)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value z) { dg_partial p = {z.re, z.im}; return p; }
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) { return dg_lift(dg_complex(a.re + b.re, a.im + b.im)); }
DG_FN dg_value dg_lower(dg_partial p) { return dg_complex(p.re, p.im); }
DG_FN dg_partial dg_identity(void) { return dg_lift(dg_complex(-0.0f, -0.0f)); }

#elif DG_SUM || !(DG_FLOAT_BITS || DG_STATISTIC || DG_COMPOUND)
/* Sums and products of integers wrap, for their dg_value is unsigned. */
#define DG_FIELDS(field) field(dg_value, value)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value x) { dg_partial p = {x}; return p; }
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
#if DG_SUM
    return dg_lift(a.value + b.value);
#elif DG_PROD
    return dg_lift(a.value * b.value);
#else
    return dg_lift((DG_MAX ? a.value > b.value : a.value < b.value) ? a.value : b.value);
#endif
}
DG_FN dg_value dg_lower(dg_partial p) { return p.value; }
DG_FN dg_partial dg_identity(void) { return dg_lift((dg_value)DG_IDENTITY); }
#endif

#include "extremum.h"
#include "product.h"
#include "logaddexp.h"
#include "statistics.h"

#if !DG_STATISTIC && !DG_COMPOUND
DG_FN dg_partial dg_read(dg_in x) { return dg_lift(DG_WIDEN(DG_IN_FORM, x)); }

/* The identity of a float sum is -0, but an exclusive scan starts with +0. */
DG_FN dg_out dg_result(dg_partial p, bool exclusive) {
#if DG_SUM && DG_FLOAT_BITS
#define DG_ADD_ZERO(Type, name) p.name += exclusive ? 0.0f : -0.0f;
    DG_FIELDS(DG_ADD_ZERO)
#endif
    return dg_narrow(dg_lower(p));
}

/* The result of a reduction. `divisor` holds the bits of a dg_scalar; with 0, this is dg_result. */
DG_FN dg_out dg_conclude(dg_partial p, int64_t divisor) {
#if DG_SUM && DG_FLOAT_BITS
#define DG_DIVIDE(Type, name) p.name /= dg_from_bits((dg_word)divisor);
    if (divisor) { DG_FIELDS(DG_DIVIDE) }
#elif DG_PROD && DG_COMPLEX
    /* A factor of 1 + 0i can flip a zero's sign, and turn an infinity into NaN. How many of them fill up the tree
     * depends on the backend, and the result must not. */
    const dg_scalar zero_or_nan = (p.re - p.re) + (p.im - p.im);
    if (divisor) p.re += zero_or_nan, p.im += zero_or_nan;
#endif
    return dg_result(p, false);
}
#endif

/* segments.h adds to them. */
#define DG_MEMBERS DG_FIELDS

#endif
