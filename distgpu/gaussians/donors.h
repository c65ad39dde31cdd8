/* Drawing donors in proportion to opacity.
 *
 * Each row has a word with its weight and flags. Only the sums of tiles of words are scanned, which keeps
 * the memory small and the search in cache. They lie in one array: weights, then dead rows, then broken rows. */

#include "gaussians/row.h"
#include "random/sampler.h"

#define DG_WEIGHT 0x01ffffffu
#define DG_DEAD 0x40000000u
#define DG_BROKEN 0x80000000u

DG_FN uint32_t dg_weigh(const float* mean, const float* log_scale, int32_t axes, const float* quat, float logit,
                        float min_opacity) {
    /* First, so that a GPU has all loads in flight before the division's branch. */
    const int32_t broken = dg_is_broken(mean, log_scale, axes, quat, logit);
    const float opacity = dg_opacity(logit);
    const uint32_t word = opacity > min_opacity ? (uint32_t)(int32_t)(opacity * 16777216.0f) : DG_DEAD;
    return broken ? DG_DEAD | DG_BROKEN : word;
}

DG_FN void dg_sum_tile(const uint32_t* words, int64_t* sums, int64_t tiles) {
    uint32_t weight = 0, dead = 0, broken = 0;
    for (int32_t k = 0; k < DG_TILE; k++) {
        weight += words[k] & DG_WEIGHT;
        dead += (words[k] & DG_DEAD) != 0;
        broken += (words[k] & DG_BROKEN) != 0;
    }
    sums[0] = weight;
    sums[tiles] = dead;
    sums[2 * tiles] = broken;
}

/* A bit for each of a tile's rows. */
DG_FN uint32_t dg_dead_rows(const uint32_t* words) {
    uint32_t bits = 0;
    for (int32_t k = 0; k < DG_TILE; k++) bits |= (uint32_t)((words[k] & DG_DEAD) != 0) << k;
    return bits;
}

/* Write a tile's rows that have `flag` into the list of all such rows. `ends` is that flag's part of the scan,
 * whose running sum starts at ends[-1]. */
DG_FN void dg_list_tile(int64_t tile, const uint32_t* words, uint32_t flag, const int64_t* ends, int64_t* rows) {
    int64_t at = ends[tile - 1] - ends[-1];
    const int64_t stop = ends[tile] - ends[-1];
    for (int64_t row = tile * DG_TILE; at < stop; row++) {
        if (words[row] & flag) rows[at++] = row;
    }
}

/* The row whose interval holds a point of this rank's line. */
DG_FN int64_t dg_find_donor(int64_t point, const uint32_t* words, const int64_t* ends, int64_t tiles) {
    const int64_t tile = dg_interval(ends, tiles, point);
    const uint32_t within = (uint32_t)(point - (tile ? ends[tile - 1] : 0));
    uint32_t end = 0, passed = 0;
    for (int32_t k = 0; k < DG_TILE; k++) {
        end += words[tile * DG_TILE + k] & DG_WEIGHT;
        passed += end <= within;
    }
    return tile * DG_TILE + passed;
}
