/* What is true of one Gaussian: its opacity, and whether it is broken. */

#include "kernel/elementary.h"

/* Purpose words of the Philox counter, which are part of what a seed means. _draws.py has the others. */
#define DG_PURPOSE_NOISE 1u
#define DG_PURPOSE_REDUCE 3u

#define DG_EXPONENT_BITS 0x7f800000u

DG_FN float dg_opacity(float logit) { return 1.0f / (1.0f + dg_exp_normalf(-logit)); }

/* The larger of `bits` and the exponent field of x. It is DG_EXPONENT_BITS once any x was not finite. */
DG_FN uint32_t dg_top_exponent(uint32_t bits, float x) {
    uint32_t exponent = dg_float_bits(x) & DG_EXPONENT_BITS;
    return exponent > bits ? exponent : bits;
}

DG_FN uint32_t dg_quat_exponent(const float* quat) {
    uint32_t bits = dg_top_exponent(dg_top_exponent(1u << 23, quat[0]), quat[1]);
    return dg_top_exponent(dg_top_exponent(bits, quat[2]), quat[3]);
}

/* Bitwise operators, since short-circuit loads would keep the host's loops from vectorising. */
DG_FN int32_t dg_is_broken(const float* mean, const float* log_scale, int32_t axes, const float* quat, float logit) {
    uint32_t top = dg_top_exponent(dg_quat_exponent(quat), mean[0]);
    top = dg_top_exponent(dg_top_exponent(top, mean[1]), mean[2]);
    int32_t sized = (log_scale[0] < DG_INFF) & (log_scale[1] < DG_INFF) & (log_scale[axes - 1] < DG_INFF);
    return (top == DG_EXPONENT_BITS) | (sized ^ 1) | (logit != logit);
}
