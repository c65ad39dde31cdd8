/* One round of k-means for one row, in integers, so that no order of the rows or the threads changes a sum. */
#include "atomics.h"

/* With values within 4095 of 0, 45 squares fit into 32 bits. */
DG_FN uint32_t dg_palette_distance(const int16_t* row, const int16_t* entry) {
    uint32_t sum = 0;
    for (int c = 0; c < DG_WIDTH; c++) {
        const int16_t difference = (int16_t)(row[c] - entry[c]);
        sum += (uint32_t)(difference * difference);
    }
    return sum;
}

/* Ranks the entries for a row: the nearer first, and of equal ones the earlier. */
DG_FN int64_t dg_palette_key(const int16_t* row, const int16_t* entries, int64_t entry) {
    return (int64_t)dg_palette_distance(row, entries + entry * DG_WIDTH) << 16 | entry;
}

/* The best entry in any of `count` groups. If `former` is an entry, the next best after that. */
DG_FN int64_t dg_palette_nearest(const int16_t* row, const int16_t* entries, const int32_t* starts,
                                 const int32_t* groups, int32_t count, int32_t former) {
    int16_t own[DG_WIDTH];
    for (int c = 0; c < DG_WIDTH; c++) own[c] = row[c];
    const int64_t passed = former < 0 ? -1 : dg_palette_key(own, entries, former);
    int64_t best = (int64_t)1 << 48;
    for (int32_t g = 0; g < count; g++)
        for (int32_t entry = starts[groups[g]], stop = starts[groups[g] + 1]; entry < stop; entry++) {
            const int64_t key = dg_palette_key(own, entries, entry);
            best = key > passed && key < best ? key : best;
        }
    return best & 0xFFFF;
}

/* `sums` has the weighted values, the weight and the error. The low bits of `farthest` tell the row. */
DG_FN void dg_palette_tally(const int16_t* row, int64_t weight, int64_t name, const int16_t* entry, int64_t* sums,
                            int64_t* farthest) {
    const int64_t distance = dg_palette_distance(row, entry);
    for (int c = 0; c < DG_WIDTH; c++)
        if (row[c]) atomic_add(&sums[c], weight * row[c]);
    atomic_add(&sums[DG_WIDTH], weight);
    atomic_add(&sums[DG_WIDTH + 1], (weight * distance + ((1 << DG_ERROR_SHIFT) - 1)) >> DG_ERROR_SHIFT);
    atomic_max(farthest, distance << DG_NAME_BITS | name);
}
