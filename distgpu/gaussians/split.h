/* One Gaussian becomes n that together look like it (equation 9 of Kheradmand et al., arXiv 2404.09591). */

#include "kernel/elementary.h"

#define DG_MAX_OPACITY (1.0 - 1.0 / 8388608.0)
#define DG_MAX_RATIO 51

/* The new logit, and what is added to each log-scale. */
typedef struct {
    double logit, shrink;
} dg_part;

/* In float64, because the sum alternates. */
DG_FN dg_part dg_split(double logit, double ratio, double min_opacity) {
    const int32_t n = ratio >= DG_MAX_RATIO ? DG_MAX_RATIO : ratio >= 1.0 ? (int32_t)ratio : 1;
    double whole = 1.0 / (1.0 + dg_exp(-logit));
    whole = whole > DG_MAX_OPACITY ? DG_MAX_OPACITY : whole;
    double part = -dg_expm1(dg_log1p(-whole) / n);
    part = part < min_opacity ? min_opacity : part;
    part = part > DG_MAX_OPACITY ? DG_MAX_OPACITY : part;

    double sum = 0.0, term = -1.0;
    for (int32_t k = 1; k <= n; k++) {
        term *= -part * (n - k + 1) / k; /* C(n, k) (-1)^(k - 1) part^k */
        sum += term / sqrt((double)k);
    }
    /* Both vanish for a wholly transparent row, and their ratio tends to 1. */
    dg_part result = {dg_log(part / (1.0 - part)), part == 0.0 ? 0.0 : dg_log(whole / sum)};
    return result;
}

/* Make a row one of the parts of a Gaussian with the log-scales `whole`, which may be its own. */
DG_FN void dg_set_part(dg_part part, int32_t axes, const float* whole, float* logit, float* log_scale) {
    *logit = (float)part.logit;
    for (int32_t axis = 0; axis < axes; axis++) log_scale[axis] = (float)(whole[axis] + part.shrink);
}
