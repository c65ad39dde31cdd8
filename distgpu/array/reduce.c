/* The host's reduction (see reduce.h), a tile at a time. */
#define DG_TILE 1024
#include "reduce.h"

/* Fills the first `count` leaves. */
static void dg_fill(dg_planes* heap, int64_t start, int64_t count, const dg_in* a, const dg_other* b,
                    const int64_t* axes, int32_t axis_count) {
    for (int64_t done = 0, run; done < count; done += run) {
        const dg_place place = dg_locate(start + done, axes, axis_count);
        const dg_in* x = a + place.a;
        const dg_other* y = b + place.b;
        run = place.run < count - done ? place.run : count - done;
        if (place.a_step == 1 && place.b_step == 1) {
            DG_EACH(i, run) dg_put(heap, DG_TILE + done + i, dg_term(x[i], y[i]));
        } else {
            DG_EACH(i, run) dg_put(heap, DG_TILE + done + i, dg_term(x[i * place.a_step], y[i * place.b_step]));
        }
    }
}

#define DG_SEARCHES ((DG_ARGMAX || DG_ARGMIN) && !DG_FROM_COMPLEX)
#if DG_SEARCHES
/* The tree would carry a count and an index for each element. This finds the best key, and then only its place. */
static dg_partial dg_search(dg_chunk chunk, const dg_in* a, const int64_t* axes, int32_t axis_count) {
    dg_partial total = {chunk.count, 0, DG_LOWEST_KEY};
    for (int64_t done = 0, run; done < chunk.count; done += run) {
        const dg_place place = dg_locate(chunk.start + done, axes, axis_count);
        dg_scalar keys[DG_TILE], best = DG_LOWEST_KEY;
        run = place.run < chunk.count - done ? place.run : chunk.count - done;
        run = run < DG_TILE ? run : DG_TILE;
        /* In one loop with the maximum, the keys of floats do not vectorise. */
        if (place.a_step == 1) {
            DG_EACH(i, run) keys[i] = dg_read(a[place.a + i]).key;
        } else {
            DG_EACH(i, run) keys[i] = dg_read(a[place.a + i * place.a_step]).key;
        }
        DG_EACH(i, run) best = keys[i] > best ? keys[i] : best;
        if (best > total.key) total.key = best, total.index = done;
    }
    while (dg_read(a[dg_locate(chunk.start + total.index, axes, axis_count).a]).key != total.key) total.index++;
    return total;
}
#endif

void dg_reduce(int64_t first, int64_t last, const dg_in* a, const dg_other* b, void* out, const int64_t* parts,
               int32_t part_count, const int64_t* axes, int32_t axis_count, int32_t flags, int64_t divisor) {
    dg_planes heap;
    dg_partial pending[64];
    for (int64_t group = first; group < last; group++) {
        const dg_chunk chunk = dg_chunk_of(group, parts, part_count);
#if DG_SEARCHES
        if (!(flags & DG_PARTIALS)) {
            dg_deliver(out, group, dg_search(chunk, a, axes, axis_count), flags, divisor);
            continue;
        }
#endif
        int64_t tiles = 0;
        for (int64_t done = 0; done < chunk.count; done += DG_TILE) {
            const int64_t start = chunk.start + done, count = chunk.count - done < DG_TILE ? chunk.count - done : DG_TILE;
            int64_t span = 1;
            while (span < count) span *= 2;
            if (flags & DG_PARTIALS) {
                for (int64_t i = 0; i < count; i++) dg_put(&heap, DG_TILE + i, ((const dg_partial*)a)[start + i]);
            } else {
                dg_fill(&heap, start, count, a, b, axes, axis_count);
            }
            DG_EACH(i, span - count) dg_put(&heap, DG_TILE + count + i, dg_identity());
            dg_heap_up(&heap, 1, span);
            dg_push(pending, tiles++, dg_get(&heap, DG_TILE / span));
        }
        dg_partial total = dg_identity();
        for (int level = 0; tiles >> level; level++) {
            if (tiles >> level & 1) total = dg_combine_one(pending[level], total);
        }
        dg_deliver(out, group, total, flags, divisor);
    }
}
