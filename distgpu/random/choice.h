/* Finding the cells on which points of the line fall. */

#include "sampler.h"

/* `dg_interval` for DG_BATCH points that lie before the last end. They descend together, so that the host waits
 * for all their cache misses at once. */
DG_FN void dg_intervals(const int64_t* ends, int64_t count, const int64_t* points, int64_t* found) {
    for (int32_t n = 0; n < DG_BATCH; n++) found[n] = 0;
    for (; count > 1; count -= count >> 1) {
        const int64_t step = count >> 1;
        for (int32_t n = 0; n < DG_BATCH; n++) found[n] += step & -(int64_t)(ends[found[n] + step - 1] <= points[n]);
    }
}
