/* From an array's elements to the numbers that an operator works on, and back.
 *
 * DG_IN and DG_OUT are the element types of the input and the result, and DG_IN_FORM and DG_OUT_FORM say how
 * each is read: as a truth, integer, real, float16, bfloat16 or complex. DG_VALUE is the widened result type:
 * an integer of 32 or 64 bits, float or double, or for a complex result the type of its parts. */
#ifndef DG_ELEMENTS_H
#define DG_ELEMENTS_H
#include "numbers.h"

#define DG_JOIN(a, b) DG_JOIN_NOW(a, b)
#define DG_JOIN_NOW(a, b) a##b

typedef DG_IN dg_in;
typedef DG_OUT dg_out;
typedef DG_VALUE dg_scalar;

#define DG_PART_truth(x) ((x) != 0)
#define DG_PART_integer(x) (x)
#define DG_PART_real(x) (x)
#define DG_PART_float16(x) dg_from_float16(x)
#define DG_PART_bfloat16(x) dg_from_bfloat16(x)
#define DG_PART_complex(x) ((x).re)
#define DG_REAL_PART(form, x) DG_JOIN(DG_PART_, form)(x)

#define DG_IMAGINARY_truth(x) 0
#define DG_IMAGINARY_integer(x) 0
#define DG_IMAGINARY_real(x) 0
#define DG_IMAGINARY_float16(x) 0
#define DG_IMAGINARY_bfloat16(x) 0
#define DG_IMAGINARY_complex(x) ((x).im)
#define DG_IMAGINARY_PART(form, x) DG_JOIN(DG_IMAGINARY_, form)(x)

#if DG_FLOAT_BITS == 32
typedef uint32_t dg_word;
typedef int32_t dg_signed_word;
#define DG_MATH(name) name##f
#define DG_FRACTION_BITS 23
#define DG_BIAS 127
#define DG_INFINITE DG_INFF
#define dg_bits dg_float_bits
#define dg_from_bits dg_bits_float
#elif DG_FLOAT_BITS == 64
typedef uint64_t dg_word;
typedef int64_t dg_signed_word;
#define DG_MATH(name) name
#define DG_FRACTION_BITS 52
#define DG_BIAS 1023
#define DG_INFINITE DG_INF
#define dg_bits dg_double_bits
#define dg_from_bits dg_bits_double
#endif

#define DG_NARROW_truth(x) ((DG_OUT)((x) != 0))
#define DG_NARROW_integer(x) ((DG_OUT)(x))
#define DG_NARROW_real(x) DG_MATH(dg_canonical)(x)
#define DG_NARROW_float16(x) dg_to_float16(x)
#define DG_NARROW_bfloat16(x) dg_to_bfloat16(x)

/* As in NumPy, an input is first converted to the result's type. A negative float reaches an unsigned type
 * through a signed one, since C leaves the direct way undefined. */
#define DG_CONVERT_truth(x) ((x) != 0)
#define DG_CONVERT_integer(x) ((DG_OUT)((x) < 0 ? (uint64_t)(int64_t)(x) : (uint64_t)(x)))
#define DG_CONVERT_real(x) (x)
#define DG_CONVERT_float16(x) (DG_CONVERTS ? dg_from_float16(dg_to_float16((float)(x))) : (float)(x))
#define DG_CONVERT_bfloat16(x) (DG_CONVERTS ? dg_from_bfloat16(dg_to_bfloat16((float)(x))) : (float)(x))

/* DG_WIDEN(form, element) gives a dg_value, and dg_narrow rounds one to an element of the result. */
#if DG_COMPLEX
typedef dg_out dg_value;
DG_FN dg_value dg_complex(dg_scalar re, dg_scalar im) {
    dg_value z = {re, im};
    return z;
}
DG_FN dg_value dg_times(dg_value a, dg_value b) {
    return dg_complex(a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re);
}
DG_FN dg_out dg_narrow(dg_value z) { return dg_complex(DG_NARROW_real(z.re), DG_NARROW_real(z.im)); }
#define DG_WIDEN(form, x) dg_complex((dg_scalar)DG_REAL_PART(form, x), (dg_scalar)DG_IMAGINARY_PART(form, x))
#else
typedef dg_scalar dg_value;
DG_FN dg_out dg_narrow(dg_value x) { return DG_JOIN(DG_NARROW_, DG_OUT_FORM)(x); }
/* A complex element gets here only to become a truth. */
#define DG_WIDEN(form, x) \
    ((dg_value)DG_JOIN(DG_CONVERT_, DG_OUT_FORM)((DG_IMAGINARY_PART(form, x) != 0 ? 1 : DG_REAL_PART(form, x))))
#endif

#endif
