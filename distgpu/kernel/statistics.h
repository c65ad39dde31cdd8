/* The operators that only reductions have (see operators.h). Each has a dg_read of its own, and in place of dg_lower
 * a dg_conclude. */
#if DG_STATISTIC
#define DG_X(x) DG_REAL_PART(DG_IN_FORM, x)
#define DG_Y(x) DG_IMAGINARY_PART(DG_IN_FORM, x)
#if DG_FROM_COMPLEX
#define DG_IF_COMPLEX(...) __VA_ARGS__
#else
#define DG_IF_COMPLEX(...)
#endif

#if DG_NORM
#define DG_FIELDS(field) field(dg_scalar, squares)
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_read(dg_in x) {
    const dg_scalar re = DG_X(x) DG_IF_COMPLEX(, im = DG_Y(x));
    dg_partial p = {re * re DG_IF_COMPLEX(+ im * im)};
    return p;
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) { dg_partial p = {a.squares + b.squares}; return p; }
DG_FN dg_partial dg_identity(void) { dg_partial p = {0}; return p; }
DG_FN dg_out dg_conclude(dg_partial p, int64_t divisor) { return dg_narrow(DG_MATH(sqrt)(p.squares)); }

#elif DG_VAR || DG_STD
/* The pairwise update of Chan, Golub and LeVeque. `squares` sums the squared distances from the mean. That is kept as
 * an `offset` from the range's first element, so a large mean costs no digits. */
#define DG_FIELDS(field)                                                                         \
    field(dg_scalar, count) field(dg_scalar, squares) field(dg_scalar, first) field(dg_scalar, offset) \
    DG_IF_COMPLEX(field(dg_scalar, first_im) field(dg_scalar, offset_im))
DG_DECLARE_PARTIAL
DG_FN dg_partial dg_read(dg_in x) {
    const dg_scalar re = DG_X(x) DG_IF_COMPLEX(, im = DG_Y(x));
    /* An infinity has no distance from itself. */
    dg_partial p = {1, (re - re) DG_IF_COMPLEX(+ (im - im)), re, 0 DG_IF_COMPLEX(, im, 0)};
    return p;
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    const dg_scalar count = a.count + b.count, share = b.count / count, weight = a.count * share;
    const dg_scalar re = (b.first - a.first) + (b.offset - a.offset)
        DG_IF_COMPLEX(, im = (b.first_im - a.first_im) + (b.offset_im - a.offset_im));
    dg_partial p = {count, (a.squares + b.squares) + (re * weight * re DG_IF_COMPLEX(+ im * weight * im)),
                    a.first, a.offset + re * share DG_IF_COMPLEX(, a.first_im, a.offset_im + im * share)};
#define DG_UNLESS_EMPTY(Type, name) p.name = b.count == 0 ? a.name : a.count == 0 ? b.name : p.name;
    DG_FIELDS(DG_UNLESS_EMPTY)
    return p;
}
DG_FN dg_partial dg_identity(void) { dg_partial p = {0}; return p; }
DG_FN dg_out dg_conclude(dg_partial p, int64_t divisor) {
    const dg_scalar variance = p.squares / dg_from_bits((dg_word)divisor);
    return dg_narrow(DG_STD ? DG_MATH(sqrt)(variance) : variance);
}

#else
/* Argmax and argmin: the first of the greatest keys. `index` counts from the start of the range, so a kernel need not
 * know where an element lies, but must keep their order. As in NumPy, the two zeros are equal, and a NaN wins. */
#define DG_FIELDS(field) field(int64_t, count) field(int64_t, index) field(dg_scalar, key) DG_IF_COMPLEX(field(dg_scalar, key_im))
DG_DECLARE_PARTIAL
#define DG_LOWEST_KEY ((dg_scalar)((uint64_t)1 << (DG_KEY_BITS - 1)))
#if DG_FROM_FLOAT
#define DG_RISING(x) DG_JOIN(dg_order, DG_KEY_BITS)((x) + 0.0f, DG_ARGMAX)
#else
#define DG_RISING(x) ((dg_scalar)(x) ^ (DG_FROM_UNSIGNED ? DG_LOWEST_KEY : 0))
#endif
#define DG_KEY_OF(x) (DG_ARGMAX ? DG_RISING(x) : ~DG_RISING(x))
DG_FN dg_partial dg_read(dg_in x) {
    dg_partial p = {1, 0, DG_KEY_OF(DG_X(x)) DG_IF_COMPLEX(, DG_KEY_OF(DG_Y(x)))};
    DG_IF_COMPLEX(if ((p.key == ~DG_LOWEST_KEY) | (p.key_im == ~DG_LOWEST_KEY)) p.key = p.key_im = ~DG_LOWEST_KEY;)
    return p;
}
DG_FN dg_partial dg_combine(dg_partial a, dg_partial b) {
    const bool later = (b.key > a.key) DG_IF_COMPLEX(| ((b.key == a.key) & (b.key_im > a.key_im)));
    dg_partial p = {a.count + b.count, later ? a.count + b.index : a.index, later ? b.key : a.key
                    DG_IF_COMPLEX(, later ? b.key_im : a.key_im)};
    return p;
}
DG_FN dg_partial dg_identity(void) { dg_partial p = {0, 0, DG_LOWEST_KEY DG_IF_COMPLEX(, DG_LOWEST_KEY)}; return p; }
DG_FN dg_out dg_conclude(dg_partial p, int64_t divisor) { return p.index; }
#endif
#endif
