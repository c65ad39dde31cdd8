/* The merge on the host. A thread finds where its first tile begins, and merges from there. */
#include "rows/merge.h"

void dg_merge(int64_t first, int64_t last, DG_MERGE_PARAMETERS) {
    const dg_sorted runs[2] = {DG_SORTED(a), DG_SORTED(b)};
    const int64_t stop = last * DG_TILE < a_count + b_count ? last * DG_TILE : a_count + b_count;
    const dg_key *a = runs[0].keys, *b = runs[1].keys;
    int64_t in_a = dg_cut(a, a_count, b, b_count, first * DG_TILE, flip, infinity), in_b = first * DG_TILE - in_a;
    for (int64_t to = first * DG_TILE; to < stop; to++) {
        /* Arithmetic in the place of branches on the keys, half of which would be mispredicted. */
        const int64_t side = in_a < a_count && in_b < b_count
                                 ? dg_code(b[in_b], flip, infinity) < dg_code(a[in_a], flip, infinity)
                                 : in_a == a_count;
        const int64_t at = in_a + ((in_b - in_a) & -side);
        const dg_sorted* run = runs + side;
        ((dg_key*)keys)[to] = run->keys[at];
        if (values) ((uint64_t*)values)[to] = run->base + (run->values ? run->values[at] : (uint64_t)at);
        in_a += 1 - side;
        in_b += side;
    }
}
