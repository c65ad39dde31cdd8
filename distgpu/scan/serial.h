/* Part of sweep.c: lines for which a plain loop beats the tiles of along.h. */

#define DG_TAKE_ALONG(k, Type) DG_OF(element, k) = x.at##k[i * DG_STEP(k)];
DG_FN dg_in dg_take_along(const dg_group* g, dg_sources x, int64_t i) { dg_in element; DG_INPUTS(DG_TAKE_ALONG) return element; }

#if DG_FLOAT_BITS || DG_ROUNDS
/* A line of less than half a run would be mostly padding. */
#define DG_IS_SERIAL(length, flags) ((length) < DG_RUN / 2 && !((flags) & DG_TOTALS))

/* Unrolled, a costly operator would spend a third of its compilation here. */
#if DG_SEVERAL
#define DG_EACH_IN_TURN _Pragma("GCC unroll 1")
#else
#define DG_EACH_IN_TURN
#endif

DG_LOOP void dg_scan_serially(const dg_group* restrict g) {
    const bool exclusive = g->flags & DG_EXCLUSIVE;
    for (int64_t row = g->row; row < g->row + g->rows; row++) for (int64_t column = 0; column < g->columns; column++) {
        dg_near nodes[DG_RUN], prefixes[DG_RUN];
        prefixes[0] = dg_to_near(dg_before(g, row, column));
        const dg_sources x = dg_sources_at(g, row, 0, column);
        const dg_targets out = dg_targets_at(g, row, 0, column);
        DG_EACH_IN_TURN for (int64_t i = 0; i < g->length; i++) {
            const dg_in element = dg_take_along(g, x, i);
            dg_near node = dg_leaf(element, false);
            for (int size = 1; i & size; size *= 2) node = dg_near_combine(nodes[i - size], node, false);
            nodes[i] = node;
            prefixes[i + 1] = dg_near_combine(prefixes[i & (i + 1)], node, false);
            dg_give(out, i * g->step, DG_RESULT(dg_near_result(prefixes[i + !exclusive], exclusive), prefixes[i], element));
        }
    }
}

#else
/* Integers are exact in any order, and a step takes about a cycle. */
#define DG_IS_SERIAL(length, flags) true

DG_FN dg_partial dg_scan_piece(const dg_group* group, dg_sources x, dg_targets out, int64_t count, dg_partial prefix) {
    /* For all the compiler knows, a result could overwrite the group. */
    const dg_group copy = *group, *const g = &copy;
    const int32_t flags = g->flags;
    if (flags & DG_TOTALS) {
        for (int64_t i = 0; i < count; i++) prefix = dg_combine(prefix, dg_read(dg_take_along(g, x, i)));
        return prefix;
    }
    _Pragma("GCC unroll 4") for (int64_t i = 0; i < count; i++) {
        const dg_in element = dg_take_along(g, x, i);
        const dg_partial next = dg_combine(prefix, dg_read(element));
        dg_give(out, i * g->step, DG_RESULT(dg_result(flags & DG_EXCLUSIVE ? prefix : next, false), prefix, element));
        prefix = next;
    }
    return prefix;
}

/* Interleaved lines take turns, each with a piece that stays in the cache for the others. */
static void dg_scan_serially(const dg_group* g) {
    const int64_t piece = g->columns > 1 ? DG_TILE : g->length;
    for (int64_t row = g->row; row < g->row + g->rows; row++) {
        dg_partial prefixes[DG_WIDE];
        for (int64_t done = 0; done < g->length; done += piece) for (int64_t column = 0; column < g->columns; column++) {
            prefixes[column] = dg_scan_piece(g, dg_sources_at(g, row, done, column), dg_targets_at(g, row, done, column),
                                             dg_least(piece, g->length - done), done ? prefixes[column] : dg_before(g, row, column));
            if (g->flags & DG_TOTALS) ((dg_partial*)g->out.at0)[dg_chunk_at(g, row, column)] = prefixes[column];
        }
    }
}
#endif
