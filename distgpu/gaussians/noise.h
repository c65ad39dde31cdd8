/* The Langevin step on one row: mean += R diag(s^2) R^T xi * gate(opacity) * scale. Branch-free. */

#include "gaussians/row.h"
#include "kernel/philox.h"

typedef struct {
    float x, y, z;
} dg_vector;

DG_FN dg_vector dg_cross(dg_vector a, dg_vector b) {
    dg_vector c = {fmaf(a.y, b.z, -a.z * b.y), fmaf(a.z, b.x, -a.x * b.z), fmaf(a.x, b.y, -a.y * b.x)};
    return c;
}

/* v turned by the quaternion (w, axis), whose squared length is 2 / k. */
DG_FN dg_vector dg_rotate(dg_vector v, float w, dg_vector axis, float k) {
    dg_vector t = dg_cross(axis, v), u = dg_cross(axis, t);
    dg_vector turned = {fmaf(k, fmaf(w, t.x, u.x), v.x), fmaf(k, fmaf(w, t.y, u.y), v.y),
                        fmaf(k, fmaf(w, t.z, u.z), v.z)};
    return turned;
}

/* sigmoid(-x), cut to 0 below 2e-35: subnormals are slow on a CPU, and every opaque row would make them. */
DG_FN float dg_gate(float x) {
    float gate = 1.0f / (1.0f + dg_exp_normalf(x < 80.0f ? x : 80.0f));
    return x < 80.0f ? gate : 0.0f;
}

DG_FN void dg_add_noise(float* mean, const float* log_scale, int32_t axes, const float* quat, float logit,
                        dg_words bits, float scale, float steepness, float threshold) {
    /* A GPU moves no load across the branch in a square root or a division, so all of them come first. */
    const dg_vector old = {mean[0], mean[1], mean[2]}, size = {log_scale[0], log_scale[1], log_scale[axes - 1]};
    const int32_t broken = dg_is_broken(mean, log_scale, axes, quat, logit);
    /* A power of two brings the quaternion near length 1, so that its square is in range. */
    float unit = dg_bits_float(DG_EXPONENT_BITS - dg_quat_exponent(quat)), w = quat[0] * unit;
    dg_vector axis = {quat[1] * unit, quat[2] * unit, quat[3] * unit};

    dg_vector xi;
    float unused;
    dg_normal_pair(bits.x, bits.y, &xi.x, &xi.y);
    dg_normal_pair(bits.z, bits.w, &xi.z, &unused);

    float square = fmaf(w, w, fmaf(axis.x, axis.x, fmaf(axis.y, axis.y, axis.z * axis.z)));
    float k = 2.0f / (square > 0.0f ? square : 1.0f);

    dg_vector v = dg_rotate(xi, -w, axis, k);
    v.x *= dg_exp_normalf(2.0f * size.x);
    v.y *= dg_exp_normalf(2.0f * size.y);
    v.z *= axes == 3 ? dg_exp_normalf(2.0f * size.z) : 0.0f;
    v = dg_rotate(v, w, axis, k);

    float gate = dg_gate(steepness * (dg_opacity(logit) - threshold));
    float x = dg_canonicalf(fmaf(v.x * scale, gate, old.x));
    float y = dg_canonicalf(fmaf(v.y * scale, gate, old.y));
    float z = dg_canonicalf(fmaf(v.z * scale, gate, old.z));
    /* A mask, because a compiler turns `broken ? old : new` into a conditional store, which does not vectorise. */
    uint32_t keep = 0u - (uint32_t)broken;
    mean[0] = dg_bits_float((dg_float_bits(old.x) & keep) | (dg_float_bits(x) & ~keep));
    mean[1] = dg_bits_float((dg_float_bits(old.y) & keep) | (dg_float_bits(y) & ~keep));
    mean[2] = dg_bits_float((dg_float_bits(old.z) & keep) | (dg_float_bits(z) & ~keep));
}
