/* x = a (the x before it) + b (see arrays.h). The inputs are a and b, and with DG_SCALED a factor of b.
 *
 * Unlike in linear.h, a NaN passes a zero in a, so that the end of a line tells whether any of it has failed. */
#include "pivots.h"

#define DG_FIELDS(field) DG_NUMBER(field, b) DG_NUMBER(field, a)
DG_DECLARE_PARTIAL

DG_FN dg_partial dg_affine(dg_value a, dg_value b) { dg_partial p = {DG_PARTS(b), DG_PARTS(a)}; return p; }
DG_FN dg_partial dg_identity(void) { return dg_affine(dg_number(1), dg_number(0)); }

DG_FN dg_partial dg_read(dg_in x) {
#if DG_SCALED
    return dg_affine(DG_TERM(x, 0), dg_times(DG_TERM(x, 1), DG_TERM(x, 2)));
#else
    return dg_affine(DG_TERM(x, 0), DG_TERM(x, 1));
#endif
}

DG_FN dg_partial dg_combine(dg_partial left, dg_partial right) {
    const dg_value a = DG_GET(right, a);
    return dg_affine(dg_times(a, DG_GET(left, a)), dg_add_neighbour(DG_GET(right, b), a, DG_GET(left, b)));
}

DG_FN dg_out dg_result(dg_partial p, bool exclusive) { dg_out y = {DG_GET(p, b)}; return y; }
