/* A GPU's reduction along an axis (see axis.h), for CUDA, HIP and OpenCL alike.
 *
 * A group is `width` threads across the lines by `along` threads along them. In each round a thread makes DG_LOADS loads.
 * One load is DG_RUN neighbouring terms of one line, or one term each of DG_COLUMNS neighbouring lines, which `axes`
 * and `lines` then count as one. A thread's loads are `gap` terms apart, and the next thread's begin `own` terms later:
 * either the threads take turns, so that their loads coalesce, or each has a range to itself, which keeps the order. */
#include "axis.h"

#if DG_OF_PARTIALS
typedef dg_partial dg_item;
#define DG_TERM(x) (x)
#else
typedef dg_in dg_item;
#define DG_TERM(x) dg_read(x)
#endif

#define DG_WIDE (DG_RUN * DG_COLUMNS)
typedef struct __attribute__((aligned(DG_LOAD_ALIGNMENT))) { dg_item at[DG_WIDE]; } dg_load;

/* Adds one round to `totals`. The line has `left` terms from `x` on, at least one. A load past its end is made at `x`
 * instead, so that no branch keeps the loads from being in flight together. */
DG_FN void dg_round(dg_partial* totals, const dg_item* x, int64_t stride, int32_t gap, int32_t left, const bool aligned,
                    const bool full) {
    dg_load loads[DG_LOADS];
    DG_UNROLL for (int i = 0; i < DG_LOADS; i++) {
        const dg_item* from = full || i * gap < left ? x + i * stride : x;
        if (aligned) loads[i] = *(const dg_load*)from;
        else DG_UNROLL for (int j = 0; j < DG_WIDE; j++) loads[i].at[j] = from[j];
    }
    DG_UNROLL for (int column = 0; column < DG_COLUMNS; column++) {
        dg_partial runs[DG_LOADS], terms[DG_RUN];
        DG_UNROLL for (int i = 0; i < DG_LOADS; i++) {
            DG_UNROLL for (int j = 0; j < DG_RUN; j++) terms[j] = DG_TERM(loads[i].at[column + j]);
            runs[i] = dg_sweep_up(terms, DG_RUN, 1);
            if (!full && i * gap >= left) runs[i] = dg_identity();
        }
        totals[column] = dg_combine(totals[column], dg_sweep_up(runs, DG_LOADS, 1));
    }
}

/* Thread numbers have their place along the lines from bit `along_bit` on, and that across them from `across_bit`. */
#define DG_GROUP_PARAMETERS                                                                                          \
    int32_t axis_count, int64_t lines, int64_t length, int64_t step, int64_t span, int32_t width, int32_t flags, \
    int64_t divisor, int32_t along, int32_t along_bit, int32_t across_bit, int32_t own, int32_t gap, int32_t rounds, uint32_t strips
#define DG_GROUP_ARGUMENTS \
    axis_count, lines, length, step, span, width, flags, divisor, along, along_bit, across_bit, own, gap, rounds, strips

DG_FN void dg_group(uint32_t group, int32_t thread, dg_partial* nodes, const dg_item* x, void* out, const int64_t* axes,
                    DG_GROUP_PARAMETERS) {
    const uint32_t chunk = group / strips;
    const int32_t turn = thread >> along_bit & (along - 1), terms = (int32_t)dg_least(span, length - chunk * span);
    const int64_t line = (int64_t)(group - chunk * strips) * width + (thread >> across_bit & (width - 1));
    const dg_place place = dg_locate(line, axes, axis_count);
    const bool quick = DG_WIDE > 1 ? (uint64_t)x % DG_LOAD_ALIGNMENT == 0 : terms == span;
    dg_partial totals[DG_COLUMNS];
    DG_UNROLL for (int column = 0; column < DG_COLUMNS; column++) totals[column] = dg_identity();
    _Pragma("unroll 1")
    for (int32_t at = turn * own; rounds && at < terms && line < lines; rounds--, at += DG_LOADS * gap) {
        const dg_item* from = x + place.a + (chunk * span + at) * step;
        if (quick) dg_round(totals, from, gap * step, gap, terms - at, true, DG_WIDE == 1);
        else dg_round(totals, from, gap * step, gap, terms - at, false, false);
    }
    /* At each level the threads that are done hand their totals to those that go on. Each writes once. */
    for (int32_t size = 1; size < along; size *= 2) {
        const int32_t place_in_node = turn & (2 * size - 1);
        DG_UNROLL for (int column = 0; column < DG_COLUMNS; column++) {
            if (place_in_node == size) nodes[column * DG_THREADS + thread] = totals[column];
        }
        DG_BARRIER();
        DG_UNROLL for (int column = 0; column < DG_COLUMNS; column++) {
            if (!place_in_node) totals[column] = dg_combine(totals[column], nodes[column * DG_THREADS + thread + (size << along_bit)]);
        }
    }
    if (turn || line >= lines) return;
    DG_UNROLL for (int column = 0; column < DG_COLUMNS; column++) {
        dg_deliver(out, chunk * lines * DG_COLUMNS + place.b + column * (place.b_step / DG_COLUMNS), totals[column], flags, divisor);
    }
}
