/* The arithmetic of blind rotation. Every skeleton does just these operations, so all give the same bits.
 *
 * A real polynomial modulo X^N + 1 is kept as a complex one modulo X^(N/2) - i: coefficient j + N/2 is the
 * imaginary part of j. A butterfly splits a residue modulo X^2m - w^2 into those modulo X^m - w and X^m + w. */
#include "fhe/torus.h"

typedef struct {
    double re, im;
} dg_point;

DG_FN dg_point dg_point_of(double re, double im) {
    const dg_point z = {re, im};
    return z;
}

/* sum + a b */
DG_FN dg_point dg_add_product(dg_point sum, dg_point a, dg_point b) {
    return dg_point_of(fma(-a.im, b.im, fma(a.re, b.re, sum.re)), fma(a.im, b.re, fma(a.re, b.im, sum.im)));
}

/* (a + w b, a - w b) */
DG_FN void dg_split(dg_point* a, dg_point* b, dg_point w) {
    const dg_point sum = dg_add_product(*a, w, *b);
    *b = dg_point_of(fma(2.0, a->re, -sum.re), fma(2.0, a->im, -sum.im));
    *a = sum;
}

/* Twice the inverse of dg_split. The key's spectrum is scaled to make up for that. */
DG_FN void dg_merge(dg_point* a, dg_point* b, dg_point w) {
    const double re = a->re - b->re, im = a->im - b->im;
    *a = dg_point_of(a->re + b->re, a->im + b->im);
    *b = dg_point_of(fma(im, w.im, re * w.re), fma(-re, w.im, im * w.re));
}

/* Adding one of these leaves a number rounded to a multiple of 1, or of 2^32, in the low bits. */
#define DG_ONES 6755399441055744.0
#define DG_TURNS (DG_ONES * 4294967296.0)

/* Conversions by addition: GPUs convert at a quarter of that rate, and AVX2 has no 64-bit conversion. */
DG_FN double dg_digit_to_double(int64_t digit) { return dg_bits_double(dg_double_bits(DG_ONES) + digit) - DG_ONES; }

/* Products come in units of 2^32. This is the high half of the word, rounded. */
DG_FN uint32_t dg_high_half(double x) {
    return (uint32_t)dg_double_bits(x - ((x + DG_TURNS) - (DG_TURNS + DG_ONES)));
}

/* What dg_high_half rounded away. */
DG_FN uint64_t dg_low_half(double x) {
    const double turn = x - ((x + DG_TURNS) - DG_TURNS), rest = turn - ((turn + DG_ONES) - DG_ONES);
    return dg_double_bits(fma(rest, 4294967296.0, DG_ONES)) - dg_double_bits(DG_ONES);
}

/* Coefficient `at` of X^-body V, where V maps a phase to its digit times delta. */
DG_FN uint64_t dg_table_word(int at, int body, int size, int modulus, uint64_t delta) {
    const int from = (at + body) & (2 * size - 1), box = size / modulus;
    const uint64_t word = delta * ((((from & (size - 1)) + box / 2) / box) & (modulus - 1));
    return from < size ? word : 0 - word;
}

#define DG_PATTERNS (DG_GROUP > 1 ? 1 << DG_GROUP : 1)

#if DG_HOST
#define DG_UNROLL _Pragma("GCC unroll 16")
#else
#define DG_UNROLL _Pragma("unroll")
#endif

/* The sum of X^e(u) Z[u] over a group's patterns u, at one frequency, where the group's monomials X^a are
 * `monomials`. The words a have no bits below a rotation's, so e(u) is a plain sum and the terms nest. */
DG_FN dg_point dg_bundle(const dg_point* keys, const dg_point* monomials) {
    dg_point terms[DG_PATTERNS];
    DG_UNROLL for (int u = 0; u < DG_PATTERNS; u++) terms[u] = keys[u];
    DG_UNROLL for (int bit = 0; bit < DG_GROUP; bit++) {
        DG_UNROLL for (int u = 0; u < DG_PATTERNS / 2; u++)
            if (u < DG_PATTERNS >> (bit + 1))
                terms[u] = dg_add_product(terms[2 * u], monomials[DG_GROUP - 1 - bit], terms[2 * u + 1]);
    }
    return terms[0];
}
