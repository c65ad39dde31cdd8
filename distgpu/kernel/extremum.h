/* Maximum and minimum of floats (see operators.h). A NaN beats everything. */
#if (DG_MAX || DG_MIN) && DG_FLOAT_BITS
#define DG_WORST (DG_MAX ? -DG_INFINITE : DG_INFINITE)

#if DG_COMPLEX
/* NumPy's order: by real part, then by imaginary part. The first NaN stays. */
#define DG_FIELDS(field) field(dg_scalar, re) field(dg_scalar, im)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value z) { dg_partial p = {z.re, z.im}; return p; }
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    const bool tied = a.re == b.re;
    const dg_scalar first = tied ? a.im : a.re, second = tied ? b.im : b.re;
    const bool wins = DG_MAX ? first >= second : first <= second;
    const bool stays = (a.re != a.re) | (a.im != a.im) | (wins & (b.im == b.im));
    return dg_lift(dg_complex(stays ? a.re : b.re, stays ? a.im : b.im));
}
DG_FN dg_value dg_lower(dg_partial p) { return dg_complex(p.re, p.im); }
DG_FN dg_partial dg_identity(void) { return dg_lift(dg_complex(DG_WORST, DG_WORST)); }

#else
/* Floats are compared as integers of the same order. That is one instruction, and processors agree on it. */
#define DG_FIELDS(field) field(dg_signed_word, key)
#define DG_KEY DG_JOIN(dg_order, DG_FLOAT_BITS)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_lift(dg_value x) { dg_partial p = {DG_KEY(x, DG_MAX)}; return p; }
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    dg_partial p = {(DG_MAX ? a.key > b.key : a.key < b.key) ? a.key : b.key};
    return p;
}
DG_FN dg_value dg_lower(dg_partial p) { return dg_from_bits((dg_word)DG_JOIN(DG_KEY, _reflected)(p.key)); }
DG_FN dg_partial dg_identity(void) { return dg_lift(DG_WORST); }
#endif
#endif
