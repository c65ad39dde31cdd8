/* h = a h + b (see arrays.h). A partial is that map for a range: h becomes fraction 2^exponent h + b.
 *
 * As in product.h, the fraction lies in [1, 2) unless it is zero or not finite. A zero factor wins against any other,
 * and so does a zero state against an infinite factor, since the identity must change nothing. */
#define DG_LINEAR 1
#if DG_COMPLEX
#define DG_FIELDS(field) \
    field(dg_scalar, re) field(dg_scalar, im) field(dg_scalar, b_re) field(dg_scalar, b_im) field(int32_t, exponent)
#else
#define DG_FIELDS(field) field(dg_scalar, fraction) field(dg_scalar, b) field(int32_t, exponent)
#endif
DG_DECLARE_PARTIAL

DG_FN int32_t dg_at_most_from_zero(int32_t k, int32_t limit) {
    const int32_t above = k > -limit ? k : -limit;
    return above < limit ? above : limit;
}
/* A state has left the range long before this limit, which keeps the sum of two exponents in theirs. */
DG_FN int32_t dg_bounded(int32_t exponent) { return dg_at_most_from_zero(exponent, (1 << 30) - 4096); }

/* 0 for a zero, an infinity or a NaN. */
DG_FN int32_t dg_binary_exponent(dg_scalar x) {
    const bool subnormal = dg_exponent_of(x) == -DG_BIAS;
    const int32_t k = dg_exponent_of(subnormal ? x * 0x1p64f : x);
    return (uint32_t)(k + DG_BIAS - 1) >= 2 * DG_BIAS ? 0 : subnormal ? k - 64 : k;
}

/* The factor takes as much of a power of two as it can hold, and the state takes the rest. */
#define DG_OWN_SHARE(exponent) dg_at_most_from_zero(exponent, DG_BIAS - 1)
#define DG_REST(exponent) dg_at_most_from_zero((exponent) - DG_OWN_SHARE(exponent), 2 * DG_BIAS - 2)

#if DG_COMPLEX
DG_FN bool dg_is_zero(dg_value z) { return (z.re == 0) & (z.im == 0); }
DG_FN dg_partial dg_map(dg_value a, dg_value b) {
    const int32_t k = dg_binary_exponent(DG_MATH(fabs)(a.re) > DG_MATH(fabs)(a.im) ? a.re : a.im);
    dg_partial p = {dg_scaled(a.re, -k), dg_scaled(a.im, -k), b.re, b.im, k};
    return p;
}
DG_FN dg_partial dg_combine(dg_partial left, dg_partial right) {
    const dg_value first = dg_complex(left.re, left.im), second = dg_complex(right.re, right.im);
    const dg_scalar scale = DG_MATH(dg_pow2)(DG_OWN_SHARE(right.exponent)), re = right.re * scale, im = right.im * scale;
    const dg_value h = dg_complex(dg_scaled(left.b_re, DG_REST(right.exponent)), dg_scaled(left.b_im, DG_REST(right.exponent)));
    const bool restarts = dg_is_zero(second), forgets = restarts | dg_is_zero(first), stays = restarts | dg_is_zero(h);
    const dg_value a = dg_times(first, second);
    const dg_value b = dg_complex(DG_MATH(fma)(re, h.re, DG_MATH(fma)(-im, h.im, right.b_re)),
                                  DG_MATH(fma)(re, h.im, DG_MATH(fma)(im, h.re, right.b_im)));
    dg_partial p = dg_map(dg_complex(forgets ? 0 : a.re, forgets ? 0 : a.im),
                          dg_complex(stays ? right.b_re : b.re, stays ? right.b_im : b.im));
    p.exponent = dg_bounded(left.exponent + right.exponent + p.exponent);
    return p;
}
DG_FN dg_partial dg_identity(void) { dg_partial p = {1, 0, 0, 0, 0}; return p; }
DG_FN dg_partial dg_state(dg_value h) { dg_partial p = {0, 0, h.re, h.im, 0}; return p; }
DG_FN dg_partial dg_read(dg_in x) {
    const dg_value a = DG_WIDEN(DG_IN_FORM, x.at0), given = DG_WIDEN(DG_B_FORM, x.at1);
    const dg_value b = DG_SEES_ELEMENT ? dg_times(a, given) : given;
    const bool nan = (a.re != a.re) | (a.im != a.im), none = DG_SEES_ELEMENT & dg_is_zero(a);
    return dg_map(a, dg_complex(nan ? a.re + a.im : none ? 0 : b.re, nan ? a.re + a.im : none ? 0 : b.im));
}
DG_FN dg_out dg_state_plus(dg_partial p, dg_value b) {
    dg_out y = {dg_narrow(dg_complex(p.b_re + 0.0f + b.re, p.b_im + 0.0f + b.im))};
    return y;
}
DG_FN dg_out dg_result(dg_partial p, bool exclusive) { return dg_state_plus(p, dg_complex(-0.0f, -0.0f)); }

#else
DG_FN dg_partial dg_map(dg_scalar a, dg_scalar b) {
    const int32_t k = dg_binary_exponent(a);
    dg_partial p = {dg_scaled(a, -k), b, k};
    return p;
}
DG_FN dg_partial dg_combine(dg_partial left, dg_partial right) {
    const dg_scalar a = right.fraction * DG_MATH(dg_pow2)(DG_OWN_SHARE(right.exponent));
    const dg_scalar h = dg_scaled(left.b, DG_REST(right.exponent)), b = DG_MATH(fma)(a, h, right.b);
    const dg_scalar product = left.fraction * right.fraction;
    const int32_t carry = dg_bits(product) >> (DG_FLOAT_BITS - 2) & 1; /* from 2 on */
    const dg_scalar fraction = left.fraction == 0 ? 0 : product * DG_MATH(dg_pow2)(-carry), sum = h == 0 ? right.b : b;
    dg_partial p = {right.fraction == 0 ? 0 : fraction, right.fraction == 0 ? right.b : sum,
                    dg_bounded(left.exponent + right.exponent + carry)};
    return p;
}
DG_FN dg_partial dg_identity(void) { dg_partial p = {1, 0, 0}; return p; }
DG_FN dg_partial dg_state(dg_value h) { dg_partial p = {0, h, 0}; return p; }

/* The map of one element whose factor is an ordinary number, which then serves as its own fraction. */
DG_FN dg_partial dg_read_tame(dg_in x) {
    const dg_scalar a = DG_WIDEN(DG_IN_FORM, x.at0), b = DG_WIDEN(DG_B_FORM, x.at1);
    dg_partial p = {a, DG_SEES_ELEMENT ? a * b : b, 0};
    return p;
}
DG_FN dg_partial dg_read(dg_in x) {
    const dg_partial p = dg_read_tame(x);
    return dg_map(p.fraction, p.fraction != p.fraction ? p.fraction : DG_SEES_ELEMENT & (p.fraction == 0) ? 0 : p.b);
}
/* The sign of a zero depends on the path taken, so none is let out. */
DG_FN dg_out dg_state_plus(dg_partial p, dg_value b) { dg_out y = {dg_narrow(p.b + 0.0f + b)}; return y; }
DG_FN dg_out dg_result(dg_partial p, bool exclusive) { return dg_state_plus(p, -0.0f); }
#endif

/* A delayed recurrence, g = (the previous a) g + b, carries a g as its state. */
DG_FN dg_out dg_result_before(dg_partial p, dg_in x) { return dg_state_plus(p, DG_WIDEN(DG_B_FORM, x.at1)); }
