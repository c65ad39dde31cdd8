/* Part of sweep.c: a tile holds a piece of one long line, or several short lines padded to a power of two.
 * The heap has one leaf for each run. */
#include "runs.h"

/* Beside the heap, the planes hold the prefixes after runs and after rows. */
enum { DG_AFTER_RUNS = 2 * DG_TILE + DG_LANES, DG_AFTER_ROWS = 3 * DG_TILE + DG_LANES };

/* From the prefix before each row, in place of its total, to the prefix before each leaf. */
DG_LOOP void dg_heap_down(dg_planes* heap, int64_t rows, int64_t span) {
    for (int64_t start = DG_TILE / span, count = rows; start < DG_TILE; start *= 2, count *= 2) {
        DG_EACH(i, count) {
            const int64_t parent = start + i;
            const dg_partial before = dg_get(heap, parent), left = dg_get(heap, 2 * parent);
            dg_put(heap, 2 * parent, before);
            dg_put(heap, 2 * parent + 1, dg_combine(before, left));
        }
    }
}

/* A step that the compiler knows gives vector loads and stores. */
#define DG_BY_STEP(step, statement)                                             \
    if (step == 1) DG_EACH(i, count) { const int64_t j = i; statement; }        \
    else if (step == -1) DG_EACH(i, count) { const int64_t j = -i; statement; } \
    else DG_EACH(i, count) { const int64_t j = i * step; statement; }

#define DG_GATHER(k, Type)                                                                                         \
    DG_LOOP void dg_gather##k(Type* tile, const Type* x, int64_t rows, int64_t span, int64_t count, int64_t pitch, \
                              int64_t step) {                                                                      \
        for (; rows--; tile += span, x += pitch) { DG_BY_STEP(step, tile[i] = x[j]) }                              \
    }
DG_INPUTS(DG_GATHER)

#define DG_SCATTER(k, Type)                                                                                           \
    DG_LOOP void dg_scatter##k(Type* out, const Type* tile, int64_t rows, int64_t span, int64_t count, int64_t pitch, \
                               int64_t step) {                                                                        \
        for (; rows--; tile += span, out += pitch) { DG_BY_STEP(step, out[j] = tile[i]) }                             \
    }
DG_OUTPUTS(DG_SCATTER)

DG_LOOP void dg_move_run(dg_planes* planes, int64_t to, int64_t from, int64_t count) {
    DG_EACH(i, count) dg_put(planes, to + i, dg_get(planes, from + i));
}

/* The nodes above a long line's tiles, and the prefix after each. */
typedef struct { dg_partial pending[64], prefixes[64]; } dg_ladder;

/* Replace each row's total in the heap by the prefix before it, and put the prefix after it at `afters`. */
static void dg_bound_rows(const dg_group* g, dg_planes* heap, int64_t roots, int64_t afters, dg_ladder* ladder,
                          int64_t tile, int64_t column, bool last) {
    if (g->rows > 1) {
        dg_move_run(heap, afters, roots, g->rows);
        for (int64_t row = 0; row < g->rows; row++) dg_put(heap, roots + row, dg_before(g, g->row + row, column));
        dg_combine_runs(heap, afters, roots, afters, g->rows);
        return;
    }
    const dg_partial start = dg_before(g, g->row, column);
    const int64_t apart = tile & (tile + 1);
    const int level = dg_push(ladder->pending, tile, dg_get(heap, roots));
    dg_partial* const prefixes = ladder->prefixes;
    prefixes[level] = dg_combine_one(apart ? prefixes[__builtin_ctzll(apart)] : start, ladder->pending[level]);
    dg_put(heap, roots, tile ? prefixes[__builtin_ctzll(tile)] : start);
    dg_put(heap, afters, last && g->bounds ? g->bounds[dg_chunk_at(g, g->row, column)] : prefixes[level]);
}

DG_LOOP void dg_scan_along(const dg_group* restrict g, dg_planes* restrict heap, int64_t chunk_span) {
    dg_nodes nodes[DG_TILE / DG_LANES];
    dg_ladder ladders[DG_WIDE];
    const int64_t span = dg_least(chunk_span, DG_TILE * DG_RUN), runs = span / DG_RUN, rows = g->rows;
    const int64_t batches = (rows * span + DG_BATCH - 1) / DG_BATCH;
    const bool totals = g->flags & DG_TOTALS, exclusive = g->flags & DG_EXCLUSIVE;
#define DG_ADJACENT(pitch, step) ((step) == 1 && (rows == 1 || (pitch) == span) && rows * span % DG_BATCH == 0)
    /* Padding reaches no result. These bytes make a tame number in every float format. */
#define DG_INPUT_TILE(k, Type)                                             \
    _Alignas(64) Type inputs##k[DG_TILE * DG_RUN];                         \
    const bool adjacent##k = DG_ADJACENT(g->strides[k].row, DG_STEP(k));   \
    if (!adjacent##k || g->length % span) __builtin_memset(inputs##k, 0x3f, batches * DG_BATCH * sizeof(Type));
#define DG_OUTPUT_TILE(k, Type) _Alignas(64) Type outputs##k[DG_TILE * DG_RUN];
#define DG_OUTPUT_TILE_OF(k, Type) outputs##k,
    DG_INPUTS(DG_INPUT_TILE)
    DG_OUTPUTS(DG_OUTPUT_TILE)
    const dg_targets outputs = {DG_OUTPUTS(DG_OUTPUT_TILE_OF)};

    for (int64_t tile = 0; tile * span < g->length; tile++) {
        const int64_t count = dg_least(span, g->length - tile * span);
        const bool dense = DG_ADJACENT(g->pitch, g->step) && count == span, last = tile * span + count == g->length;
        for (int64_t column = 0; column < g->columns; column++) {
            dg_sources x = dg_sources_at(g, g->row, tile * span, column), coming = x;
            const dg_targets out = totals ? outputs : dg_targets_at(g, g->row, tile * span, column);
#define DG_GATHERED(k, Type)                                                        \
    coming.at##k += DG_STEP(k) == -1 ? -2 * span : DG_STEP(k) ? rows * span : 0;    \
    if (!adjacent##k || count < span) {                                             \
        dg_gather##k(inputs##k, x.at##k, rows, span, count, g->strides[k].row, DG_STEP(k)); \
        x.at##k = inputs##k;                                                        \
    }
            DG_INPUTS(DG_GATHERED)
            dg_total_runs(heap, nodes, x, batches,
                          g->step == -1 && !totals ? dg_targets_at(g, g->row, (tile + 1) * span, column) : out);
            dg_heap_up(heap, rows, runs);
            dg_bound_rows(g, heap, DG_TILE / runs, DG_AFTER_ROWS, ladders + column, tile, column, last);
            if (totals && !last) continue;

            dg_heap_down(heap, rows, runs);
            /* The prefix after a run is the one before the next, or else that after its row. */
            dg_move_run(heap, DG_AFTER_RUNS, DG_TILE + 1, batches * DG_LANES);
            for (int64_t row = 0; row < rows; row++) {
                dg_put(heap, DG_AFTER_RUNS + (row + 1) * runs - 1, dg_get(heap, DG_AFTER_ROWS + row));
            }
            if (totals) {
                for (int64_t row = 0; row < rows; row++) {
                    const int64_t run = row * runs + count / DG_RUN;
                    ((dg_partial*)g->out.at0)[dg_chunk_at(g, g->row + row, column)] =
                        count % DG_RUN ? dg_prefix_in_run(heap, nodes, run, count % DG_RUN)
                                       : dg_get(heap, DG_AFTER_RUNS + run - 1);
                }
                continue;
            }
            dg_scan_runs(dense ? out : outputs, x, heap, nodes, exclusive ? DG_TILE : DG_AFTER_RUNS, batches, coming);
#define DG_SCATTERED(k, Type) dg_scatter##k(out.at##k, outputs##k, rows, span, count, g->pitch, g->step);
            if (!dense) { DG_OUTPUTS(DG_SCATTERED) }
        }
    }
}
