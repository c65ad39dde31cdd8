/* The summation tree, which fixes the order of association of every scan and reduction.
 *
 * A node is a range of 2^k elements that starts at a multiple of 2^k, and its value combines those of its two
 * halves. The first n elements are a few nodes, one for each set bit of n, and their value combines these from
 * left to right. So a node's elements need only the prefix before it, except for the last of them: that one
 * ends a larger node, perhaps, and is handed down from above as `after`. */
#ifndef DG_TREE_H
#define DG_TREE_H
#include "operators.h"

typedef char dg_partial_has_the_planned_size[sizeof(dg_partial) == DG_PARTIAL_SIZE ? 1 : -1];

#if DG_HOST
#define DG_UNROLL
#else
#define DG_UNROLL _Pragma("unroll")
#endif

/* For `count` neighbouring nodes (a power of two), `step` apart in memory: replace each by the largest node
 * that ends with it, and return the last, which is their total. */
DG_FN dg_partial dg_sweep_up(dg_partial* nodes, const int count, const int step) {
    DG_UNROLL for (int level = 0; level < 6; level++) {
        const int size = 1 << level;
        DG_UNROLL for (int i = 2 * size - 1; i < count; i += 2 * size) {
            nodes[i * step] = dg_combine(nodes[(i - size) * step], nodes[i * step]);
        }
    }
    return nodes[(count - 1) * step];
}

/* Replace what dg_sweep_up has left by the prefix up to and including each node. At most 64 nodes. */
DG_FN void dg_sweep_down(dg_partial* nodes, const int count, const int step, dg_partial before,
                         dg_partial after) {
    nodes[(count - 1) * step] = after;
    DG_UNROLL for (int level = 5; level >= 0; level--) {
        const int size = 1 << level;
        DG_UNROLL for (int i = size - 1; i < count - 1; i += 2 * size) {
            nodes[i * step] = dg_combine(i < size ? before : nodes[(i - size) * step], nodes[i * step]);
        }
    }
}

#if DG_GPU
/* The partial of the lane whose number differs from this one's by the bits of `mask`. All lanes must call. */
DG_FN dg_partial dg_swap_lanes(dg_partial p, int mask) {
#if defined(__HIP__) || defined(__HIPCC_RTC__)
#define DG_SWAP(Type, name) p.name = __shfl_xor(p.name, mask);
#else
#define DG_SWAP(Type, name) p.name = __shfl_xor_sync(0xffffffffu, p.name, mask);
#endif
    DG_MEMBERS(DG_SWAP)
    return p;
}

/* The first of each `count` lanes gets their total. Only its result counts, so each may take itself for the left one. */
DG_FN dg_partial dg_across_lanes(dg_partial p, const int count) {
    DG_UNROLL for (int mask = 1; mask < count; mask *= 2) p = dg_combine(p, dg_swap_lanes(p, mask));
    return p;
}
#endif

#if DG_HOST
/* The host takes the tree a level at a time, over partials that are stored member by member, so that each
 * loop vectorises. */
#ifndef DG_PLANE
#define DG_PLANE (2 * DG_TILE + 16)
#endif
#define DG_PLANE_MEMBER(Type, name) _Alignas(64) Type name[DG_PLANE];
typedef struct { DG_MEMBERS(DG_PLANE_MEMBER) } dg_planes;

#define DG_GET_MEMBER(Type, name) p.name = planes->name[at];
#define DG_PUT_MEMBER(Type, name) planes->name[at] = p.name;
DG_FN dg_partial dg_get(const dg_planes* planes, int64_t at) { dg_partial p; DG_MEMBERS(DG_GET_MEMBER) return p; }
DG_FN void dg_put(dg_planes* planes, int64_t at, dg_partial p) { DG_MEMBERS(DG_PUT_MEMBER) }

/* One copy of each loop keeps the compilation short. */
#define DG_LOOP static __attribute__((noinline, unused))
#define DG_EACH(i, count) _Pragma("GCC ivdep") for (int64_t i = 0; i < (count); i++)

/* A tile is a heap: the children of i are 2i and 2i + 1, and the leaves start at DG_TILE.
 * Combine `rows` rows of `span` leaves each. Their totals start at DG_TILE / span. */
DG_LOOP void dg_heap_up(dg_planes* heap, int64_t rows, int64_t span) {
    for (int64_t start = DG_TILE / 2, count = rows * span / 2; count >= rows; start /= 2, count /= 2) {
        DG_EACH(i, count) {
            const int64_t parent = start + i;
            dg_put(heap, parent, dg_combine(dg_get(heap, 2 * parent), dg_get(heap, 2 * parent + 1)));
        }
    }
}

DG_LOOP dg_partial dg_combine_one(dg_partial a, dg_partial b) { return dg_combine(a, b); }

/* Add node `index` of a row of equal nodes to the `pending` ones, of which there is one for each set bit of
 * `index`. Returns the level of the pending node that now ends with it. */
DG_FN int dg_push(dg_partial* pending, int64_t index, dg_partial node) {
    int level = 0;
    for (; index >> level & 1; level++) node = dg_combine_one(pending[level], node);
    pending[level] = node;
    return level;
}
#endif

#endif
