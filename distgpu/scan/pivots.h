/* Arithmetic for the tridiagonal solver's operators, on a dg_value that is real or complex. A division that cannot be
 * trusted gives NaN, which then spreads over its line. */

/* A pivot divided by its diagonal element must lie between these. Rounding leaves that of a singular line at about
 * its length times epsilon, in place of zero. A large one follows a small one, and cancels as many digits. */
#if DG_FLOAT_BITS == 32
#define DG_LEAST_PIVOT 0x1p-14f
#define DG_MOST_PIVOT 0x1p12f
#define DG_LEAST_DIVISOR 0x1p-125f
#else
#define DG_LEAST_PIVOT 0x1p-32
#define DG_MOST_PIVOT 0x1p26
#define DG_LEAST_DIVISOR 0x1p-1021
#endif
#define DG_NOT_A_NUMBER ((dg_scalar)DG_NANF)
#define DG_FMA DG_MATH(fma)

/* In range, CUDA's division is these few steps. The rest of it is a branch, which keeps divisions from overlapping. */
DG_FN dg_scalar dg_reciprocal(dg_scalar x, dg_scalar least, dg_scalar most) {
    dg_scalar r;
#if defined(__CUDA_ARCH__) && DG_FLOAT_BITS == 32
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(r) : "f"(x));
    r = fmaf(r, fmaf(-x, r, 1.0f), r);
#elif defined(__CUDA_ARCH__)
    asm("rcp.approx.ftz.f64 %0, %1;" : "=d"(r) : "d"(x));
    const double error = fma(-x, r, 1.0);
    r = fma(r, fma(error, error, error), r);
    r = fma(r, fma(-x, r, 1.0), r);
#else
    r = 1 / x;
#endif
    return (DG_MATH(fabs)(x) > least) & (DG_MATH(fabs)(x) < most) ? r : DG_NOT_A_NUMBER;
}

/* DG_NUMBER declares the members of a partial that hold one dg_value. */
#if DG_COMPLEX
#define DG_NUMBER(field, name) field(dg_scalar, name##_re) field(dg_scalar, name##_im)
#define DG_GET(partial, name) dg_complex(partial.name##_re, partial.name##_im)
#define DG_PARTS(z) z.re, z.im
DG_FN dg_value dg_number(dg_scalar x) { return dg_complex(x, 0); }
DG_FN dg_value dg_minus(dg_value z) { return dg_complex(-z.re, -z.im); }
DG_FN dg_scalar dg_size(dg_value z) { return DG_MATH(fabs)(z.re) + DG_MATH(fabs)(z.im); }
DG_FN dg_value dg_either(bool first, dg_value a, dg_value b) {
    return dg_complex(first ? a.re : b.re, first ? a.im : b.im);
}
DG_FN dg_value dg_add_product(dg_value c, dg_value a, dg_value b) {
    return dg_complex(DG_FMA(a.re, b.re, DG_FMA(-a.im, b.im, c.re)), DG_FMA(a.re, b.im, DG_FMA(a.im, b.re, c.im)));
}
DG_FN dg_value dg_over_pivot(dg_value z) {
    const dg_scalar square = DG_FMA(z.re, z.re, z.im * z.im);
    const dg_scalar r = dg_reciprocal(square, DG_LEAST_PIVOT * DG_LEAST_PIVOT, DG_MOST_PIVOT * DG_MOST_PIVOT);
    return dg_complex(z.re * r, -z.im * r);
}
DG_FN dg_value dg_over(dg_value z) {
    const dg_scalar scale = dg_reciprocal(dg_size(z), DG_LEAST_DIVISOR, 1 / DG_LEAST_DIVISOR);
    const dg_value r = dg_over_pivot(dg_complex(z.re * scale, z.im * scale));
    return dg_complex(r.re * scale, r.im * scale);
}
#else
#define DG_NUMBER(field, name) field(dg_scalar, name)
#define DG_GET(partial, name) partial.name
#define DG_PARTS(x) x
DG_FN dg_value dg_number(dg_scalar x) { return x; }
DG_FN dg_value dg_minus(dg_value x) { return -x; }
DG_FN dg_scalar dg_size(dg_value x) { return DG_MATH(fabs)(x); }
DG_FN dg_value dg_either(bool first, dg_value a, dg_value b) { return first ? a : b; }
DG_FN dg_value dg_times(dg_value a, dg_value b) { return a * b; }
DG_FN dg_value dg_add_product(dg_value c, dg_value a, dg_value b) { return DG_FMA(a, b, c); }
DG_FN dg_value dg_over_pivot(dg_value x) { return dg_reciprocal(x, DG_LEAST_PIVOT, DG_MOST_PIVOT); }
DG_FN dg_value dg_over(dg_value x) { return dg_reciprocal(x, DG_LEAST_DIVISOR, 1 / DG_LEAST_DIVISOR); }
#endif

DG_FN dg_value dg_spoilt(void) { return dg_times(dg_number(DG_NOT_A_NUMBER), dg_number(1)); }

/* c + factor x. Beyond the end of a line x is zero, and the factor may then be anything, even NaN. */
DG_FN dg_value dg_add_neighbour(dg_value c, dg_value factor, dg_value x) {
    return dg_either(dg_size(x) == 0, c, dg_add_product(c, factor, x));
}

#define DG_TERM(x, k) DG_WIDEN(DG_FORM_##k, x.at##k)
