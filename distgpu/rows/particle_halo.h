/* The blocks near a particle. Along an axis, the blocks that have cells are numbered on through all periodic
 * images of the box, so those within the cutoff have consecutive numbers. DG_REAL is the positions' type. */

#include "kernel/portable.h"

/* One axis of a table, which starts with where each axis is. Block k spans edges[k] to edges[k + 1], and adds
 * ranks[k] to the number of a rank. `own` is this rank's block. */
typedef struct {
    int64_t blocks, own, periodic;
    const int64_t *edges, *ranks;
} dg_axis;

DG_FN dg_axis dg_axis_at(const int64_t* table, int32_t number) {
    const int64_t* at = table + table[number];
    const dg_axis axis = {at[0], at[1], at[2], at + 3, at + 4 + at[0]};
    return axis;
}

/* The block with this number, and the shift that brings a particle near it. */
DG_FN int64_t dg_block(dg_axis axis, int64_t number, double* shift) {
    const bool inside = 0 <= number && number < axis.blocks;
    const int64_t image = inside ? 0 : number < 0 ? (number + 1) / axis.blocks - 1 : number / axis.blocks;
    *shift = (double)-image * (double)axis.edges[axis.blocks];
    return number - image * axis.blocks;
}

DG_FN DG_REAL dg_shifted(DG_REAL x, double shift) { return (DG_REAL)((double)x + shift); }

/* The last block in one direction that is within the cutoff. It judges the position as the ghost will have it,
 * so that no rounding hides a neighbour. */
DG_FN int64_t dg_farthest(dg_axis axis, DG_REAL x, double cutoff, int64_t step) {
    for (int64_t last = axis.own;; last += step) {
        if (!axis.periodic && (last + step < 0 || last + step == axis.blocks)) return last;
        double shift;
        const int64_t block = dg_block(axis, last + step, &shift);
        const double y = dg_shifted(x, shift);
        if ((step > 0 ? (double)axis.edges[block] - y : y - (double)axis.edges[block + 1]) > cutoff) return last;
    }
}

/* How many copies a particle has; -1 if it lies outside this rank's block. */
DG_FN int64_t dg_count_copies(const int64_t* table, int32_t axes, const DG_REAL* x, double cutoff) {
    int64_t places = 1;
    for (int32_t at = 0; at < axes; at++) {
        const dg_axis axis = dg_axis_at(table, at);
        if (axis.own < 0) return -1;
        if (!((double)axis.edges[axis.own] <= x[at] && x[at] < (double)axis.edges[axis.own + 1])) return -1;
        places *= dg_farthest(axis, x[at], cutoff, 1) - dg_farthest(axis, x[at], cutoff, -1) + 1;
    }
    return places - 1;
}

/* Copy k takes its block on each axis from a digit of k + 1, counted round from the particle's own block. */
DG_FN void dg_list_copies(const int64_t* table, int32_t axes, const DG_REAL* x, double cutoff, int64_t copies,
                          int64_t* ranks, double* shifts, DG_REAL* positions) {
    int64_t unit = 1;
    for (int32_t at = 0; at < axes; at++) {
        const dg_axis axis = dg_axis_at(table, at);
        const int64_t low = dg_farthest(axis, x[at], cutoff, -1), high = dg_farthest(axis, x[at], cutoff, 1);
        const int64_t span = high - low + 1;
        for (int64_t k = 0; k < copies; k++) {
            const int64_t number = axis.own + (k + 1) / unit % span;
            double shift;
            const int64_t block = dg_block(axis, number > high ? number - span : number, &shift);
            ranks[k] = (at ? ranks[k] : 0) + axis.ranks[block];
            shifts[k * axes + at] = shift;
            positions[k * axes + at] = dg_shifted(x[at], shift);
        }
        unit *= span;
    }
}
