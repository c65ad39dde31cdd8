/* Exact weighted sampling. Integer weights lie end to end on a line, rank after rank, and a draw is a point on it. */

#include "array/search.h"
#include "kernel/atomics.h"
#include "kernel/philox.h"

DG_FN int64_t dg_draw(uint64_t seed, uint32_t step, uint32_t purpose, int64_t key, int64_t length) {
    return (int64_t)dg_random_below(dg_philox(seed, key, step, purpose), length);
}

/* Count a point for the rank where it falls, this one coming last. Or, once the cursors hold the running sum of
 * those counts, give it and its row a place. The order within a rank's places differs from run to run, and changes
 * no result. */
DG_FN void dg_deal(int64_t point, int64_t row, const int64_t* line, int64_t rank, int64_t size, int64_t* cursors,
                   int64_t* points, int64_t* rows) {
    const int64_t after = dg_interval(line, size, point) - rank - 1;
    const int64_t at = atomic_add(cursors + (after < 0 ? after + size : after) * DG_STRIPES, (int64_t)(points ? -1 : 1)) - 1;
    if (points) points[at] = point;
    if (rows) rows[at] = row;
}
