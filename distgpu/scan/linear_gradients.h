/* The backward pass of a real h = a h + b (see arrays.h): the delayed recurrence of linear.h, in the other direction.
 * Its inputs are a, the gradient of h, and the h that this a multiplied. Its outputs are the gradients of b and a. */
#include "linear.h"

DG_FN dg_out dg_gradients(dg_partial p, DG_IN gradient, dg_scalar multiplied) {
    const dg_scalar of_b = p.b + 0.0f + DG_WIDEN(DG_IN_FORM, gradient);
    const dg_out y = {dg_narrow(of_b), dg_narrow(of_b * multiplied)};
    return y;
}
#define dg_result_before(p, x) dg_gradients(p, (x).at1, DG_WIDEN(DG_IN_FORM, (x).at2))
