/* The merge on an accelerator, by merge path. A group makes one tile of the result, and a thread DG_ITEMS keys of it. */
#include "rows/merge.h"

#define DG_THREADS (DG_TILE / DG_ITEMS)
#define DG_EACH_ITEM(k) _Pragma("unroll") for (int32_t k = 0; k < DG_ITEMS; k++)

DG_DEFINE_CUT(dg_short_cut, int32_t)

/* A launch of its own, since a group that searched the whole runs would wait for longer than it works. */
DG_FN void dg_cut_tile(int64_t tile, dg_sorted a, dg_sorted b, int64_t* cuts, dg_key flip, dg_key infinity) {
    const int64_t total = a.count + b.count, diagonal = tile * DG_TILE;
    if (diagonal >= total + DG_TILE) return;
    cuts[tile] = dg_cut(a.keys, a.count, b.keys, b.count, diagonal < total ? diagonal : total, flip, infinity);
}

/* The tile's keys are numbered: those of `a`, and then those of `b`. `codes` has them in that order, and `sources`
 * gets their numbers in the order of the result. Past the tile's end a thread takes the last key again, so that no
 * branch keeps its loads from being in flight together. */
DG_FN void dg_merge_tile(int64_t tile, int32_t thread, dg_key* codes, uint16_t* sources, dg_sorted a, dg_sorted b,
                         dg_key* keys, uint64_t* values, const int64_t* cuts, dg_key flip, dg_key infinity) {
    const int64_t start = tile * DG_TILE, left = a.count + b.count - start, a_start = cuts[tile];
    const int32_t count = left < DG_TILE ? (int32_t)left : DG_TILE, from_a = (int32_t)(cuts[tile + 1] - a_start);
    const int64_t b_start = start - a_start - from_a;
#define DG_PLACE(k) (thread + k * DG_THREADS < count ? thread + k * DG_THREADS : count - 1)
#define DG_KEY_AT(n) *(n < from_a ? a.keys + (a_start + n) : b.keys + (b_start + n))

    dg_key held[DG_ITEMS];
    DG_EACH_ITEM(k) held[k] = DG_KEY_AT(DG_PLACE(k));
    DG_EACH_ITEM(k) codes[thread + k * DG_THREADS] = dg_code(held[k], flip, infinity);
    DG_BARRIER();

    const int32_t diagonal = thread * DG_ITEMS < count ? thread * DG_ITEMS : count;
    int32_t in_a = dg_short_cut(codes, from_a, codes + from_a, count - from_a, diagonal, 0, 0);
    int32_t in_b = from_a + diagonal - in_a;
    dg_key next_a = codes[in_a], next_b = codes[in_b];
    DG_EACH_ITEM(k) {
        const bool takes_b = in_b < count && (in_a >= from_a || next_b < next_a);
        const int32_t taken = takes_b ? in_b++ : in_a++;
        const dg_key next = codes[taken + 1];
        sources[thread * DG_ITEMS + k] = (uint16_t)taken;
        next_a = takes_b ? next_a : next;
        next_b = takes_b ? next : next_b;
    }
    DG_BARRIER();

    int32_t taken[DG_ITEMS];
    uint64_t carried[DG_ITEMS];
    DG_EACH_ITEM(k) taken[k] = sources[DG_PLACE(k)];
    DG_EACH_ITEM(k) held[k] = DG_KEY_AT(taken[k]);
    if (values) {
        DG_EACH_ITEM(k) {
            const uint64_t* own = taken[k] < from_a ? a.values : b.values;
            const int64_t at = (taken[k] < from_a ? a_start : b_start) + taken[k];
            carried[k] = own ? own[at] : (uint64_t)at;
        }
    }
    DG_EACH_ITEM(k) {
        const int32_t place = thread + k * DG_THREADS;
        if (place < count) keys[start + place] = held[k];
        if (values && place < count) values[start + place] = carried[k] + (taken[k] < from_a ? a.base : b.base);
    }
}

/* The bodies of the two entry points. A thread that has run out of keys reads up to DG_ITEMS codes past the tile's. */
#define DG_CUT_TILES(tile)                              \
    const dg_sorted a = DG_SORTED(a), b = DG_SORTED(b); \
    dg_cut_tile(tile, a, b, DG_POINTER(int64_t, cuts), flip, infinity);

#define DG_MERGE_TILE(shared, tile, thread)                                                                   \
    shared dg_key codes[DG_TILE + DG_ITEMS + 1];                                                              \
    shared uint16_t sources[DG_TILE];                                                                         \
    const dg_sorted a = DG_SORTED(a), b = DG_SORTED(b);                                                       \
    dg_merge_tile(tile, thread, codes, sources, a, b, DG_POINTER(dg_key, keys), DG_POINTER(uint64_t, values), \
                  DG_POINTER(const int64_t, cuts), flip, infinity);
