/* Part of sweep.c: neighbouring lines advance together. Each level of the tree has two runs in the planes,
 * its pending node and the prefix after that node; one more run holds the prefix before the chunk. */
static void dg_scan_across(const dg_group* g, dg_planes* planes, int64_t row, int64_t span) {
    const int64_t columns = g->columns, run = (columns + 15) / 16 * 16, start = 0;
    const bool exclusive = g->flags & DG_EXCLUSIVE;
#define DG_PENDING(level) ((2 * (level) + 1) * run)
#define DG_PREFIX(count) ((count) ? (2 * __builtin_ctzll(count) + 2) * run : start)
    for (int64_t i = 0; i < columns; i++) dg_put(planes, start + i, dg_before(g, row, g->column + i));

    for (int64_t index = 0; index < g->length; index++) {
        const int level = __builtin_ctzll(index + 1);
        dg_sources x = dg_sources_at(g, row, index, g->column);
        /* An input that the lines share is repeated. The processor does not foresee the jump to the next row of a strip. */
#define DG_READY(k, Type)                                                                                     \
        Type repeated##k[DG_STRIP];                                                                           \
        if (!g->strides[k].column) {                                                                          \
            for (int64_t i = 0; i < columns; i++) repeated##k[i] = *x.at##k;                                  \
            x.at##k = repeated##k;                                                                            \
        } else if (columns < g->inner && index + 2 < g->length) {                                             \
            for (int64_t i = 0; i < columns; i += 64 / sizeof(Type)) __builtin_prefetch(x.at##k + 2 * DG_STEP(k) + i, 0, 2); \
        }
        DG_INPUTS(DG_READY)
        dg_read_run(planes, DG_PENDING(level), x, columns);
        for (int below = 0; below < level; below++) {
            dg_combine_runs(planes, DG_PENDING(level), DG_PENDING(below), DG_PENDING(level), columns);
        }
        dg_combine_runs(planes, DG_PREFIX(index + 1), DG_PREFIX(index & (index + 1)), DG_PENDING(level), columns);
        if (g->bounds && index + 1 == span) {
            const dg_partial* after = g->bounds + dg_chunk_at(g, row, g->column);
            for (int64_t i = 0; i < columns; i++) dg_put(planes, DG_PREFIX(span) + i, after[i]);
        }
        if (!(g->flags & DG_TOTALS)) {
            dg_write_run(dg_targets_at(g, row, index, g->column), x, planes, DG_PREFIX(index + !exclusive), columns, exclusive);
        }
    }
    if (g->flags & DG_TOTALS) {
        dg_partial* totals = (dg_partial*)g->out.at0 + dg_chunk_at(g, row, g->column);
        for (int64_t i = 0; i < columns; i++) totals[i] = dg_get(planes, DG_PREFIX(g->length) + i);
    }
}
