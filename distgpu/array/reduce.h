/* What reduce.c, reduce.cl and reduce.cu share. Each group finds the total of one chunk of DG_CHUNK elements,
 * in the order of tree.h. The entry point takes:
 *
 *   a, b     the input, and with DG_DOT the array that its conjugate multiplies
 *   out      a partial for each group
 *   parts    for each of `part_count` ranges of the flattened input: (first group, start, length)
 *   axes     for each of `axis_count` axes, the fastest first: (length, 2^64 / length, stride in a, in b);
 *            none if both arrays are dense
 *   flags    from the list below
 *   divisor  for dg_conclude */
#include "tree.h"

#define DG_PARTIALS 1 /* `a` holds the partials of an earlier launch. */
#define DG_RESULT 2   /* `out` takes results, not partials. */

typedef DG_OTHER dg_other;

DG_FN dg_partial dg_term(dg_in x, dg_other y) {
#if !DG_DOT
    return dg_read(x);
#elif DG_COMPLEX
    const dg_value z = DG_WIDEN(DG_IN_FORM, x);
    return dg_lift(dg_times(dg_complex(z.re, -z.im), DG_WIDEN(DG_OTHER_FORM, y)));
#else
    return dg_lift(DG_WIDEN(DG_IN_FORM, x) * DG_WIDEN(DG_OTHER_FORM, y));
#endif
}

typedef struct { int64_t start, count; } dg_chunk;

DG_FN dg_chunk dg_chunk_of(int64_t group, const int64_t* parts, int32_t part_count) {
    while (part_count > 1) {
        const int32_t lower = part_count / 2;
        if (parts[3 * lower] <= group) parts += 3 * lower;
        part_count -= lower;
    }
    const int64_t done = (group - parts[0]) * DG_CHUNK, left = parts[2] - done;
    dg_chunk chunk = {parts[1] + done, left < DG_CHUNK ? left : DG_CHUNK};
    return chunk;
}

/* Where an element lies in each array, how many from it on are evenly spaced, and how many such rows. */
typedef struct { int64_t a, b, run, a_step, b_step, rows; } dg_place;

DG_FN dg_place dg_locate(int64_t index, const int64_t* axes, int32_t axis_count) {
    dg_place place = {index, index, DG_CHUNK, 1, 1, 0};
    for (int32_t axis = 0; axis < axis_count; axis++, axes += 4) {
        /* A GPU has no divider. The reciprocal is rounded down, so the quotient may be one short. */
        int64_t above = (int64_t)dg_mulhi64((uint64_t)index, (uint64_t)axes[1]), within = index - above * axes[0];
        if (within >= axes[0]) above++, within -= axes[0];
        if (!axis) {
            dg_place fastest = {0, 0, axes[0] - within, axes[2], axes[3], 0};
            place = fastest;
        }
        if (axis == 1) place.rows = axes[0] - within;
        place.a += within * axes[2];
        place.b += within * axes[3];
        index = above;
    }
    return place;
}

/* The terms `start` to `start + size`, of which only the first `count` exist. */
DG_FN void dg_terms(dg_partial* terms, const int size, int64_t start, int64_t count, const dg_in* a,
                    const dg_other* b, const int64_t* axes, int32_t axis_count, int32_t flags) {
    dg_place place = {0, 0, 0, 0, 0, 0};
    for (int i = 0; i < size; i++, place.run--, place.a += place.a_step, place.b += place.b_step) {
        if (i >= count) {
            terms[i] = dg_identity();
        } else if (flags & DG_PARTIALS) {
            terms[i] = ((const dg_partial*)a)[start + i];
        } else {
            if (!place.run) place = dg_locate(start + i, axes, axis_count);
            terms[i] = dg_term(a[place.a], b[place.b]);
        }
    }
}

DG_FN void dg_deliver(void* out, int64_t at, dg_partial total, int32_t flags, int64_t divisor) {
    if (flags & DG_RESULT) ((dg_out*)out)[at] = dg_conclude(total, divisor);
    else ((dg_partial*)out)[at] = total;
}
