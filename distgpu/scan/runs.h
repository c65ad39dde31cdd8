/* Part of sweep.c: the lowest levels of the tree. A vector lane takes a run of DG_RUN neighbours in registers,
 * so a batch of runs is transposed on its way in and out. */
#include "near.h"

#ifdef __AVX512F__
#define DG_LANES 16
#else
#define DG_LANES 8
#endif
#define DG_BATCH (DG_LANES * DG_RUN)
#define DG_EACH_LANE(lane) _Pragma("GCC ivdep") _Pragma("GCC unroll 1") for (int lane = 0; lane < DG_LANES; lane++)
#define DG_UNROLLED _Pragma("GCC unroll 8") for

/* For each element of a batch but the last of a run, the largest node that ends with it. */
#define DG_NODES_MEMBER(Type, name) _Alignas(64) Type name[(DG_RUN - 1) * DG_LANES];
typedef struct { DG_NEAR_FIELDS(DG_NODES_MEMBER) bool tame; } dg_nodes;
DG_FN dg_near dg_node(const dg_nodes* planes, int at) { dg_near p; DG_NEAR_FIELDS(DG_GET_MEMBER) return p; }
DG_FN void dg_keep(dg_nodes* planes, int at, dg_near p) { DG_NEAR_FIELDS(DG_PUT_MEMBER) }

#if defined(__has_builtin)
#if __has_builtin(__builtin_shufflevector)
#define DG_SHUFFLES 1
#endif
#endif

/* Compilers make poor code of a transposition, so that of 4-byte elements is spelled out. */
DG_FN void dg_transpose(void* to, const void* from, const int rows, const int columns, const int size) {
#if DG_SHUFFLES
    typedef float quad __attribute__((vector_size(16), aligned(1)));
    typedef float octet __attribute__((vector_size(32), aligned(1)));
#define DG_ZIP(a, b, i) __builtin_shufflevector(a, b, i, i + 8, i + 1, i + 9, i + 4, i + 12, i + 5, i + 13)
    if (size == sizeof(float)) {
        DG_UNROLLED (int row = 0; row < rows; row += 8) DG_UNROLLED (int column = 0; column < columns; column += 4) {
            octet v[4];
            DG_UNROLLED (int i = 0; i < 4; i++) {
                const float* const at = (const float*)from + (row + i) * columns + column;
                v[i] = __builtin_shufflevector(*(const quad*)at, *(const quad*)(at + 4 * columns), 0, 1, 2, 3, 4, 5, 6, 7);
            }
            DG_UNROLLED (int i = 0; i < 4; i++) {
                const octet even = i < 2 ? DG_ZIP(v[0], v[2], 0) : DG_ZIP(v[0], v[2], 2);
                const octet odd = i < 2 ? DG_ZIP(v[1], v[3], 0) : DG_ZIP(v[1], v[3], 2);
                *(octet*)((float*)to + (column + i) * rows + row) = i % 2 ? DG_ZIP(even, odd, 2) : DG_ZIP(even, odd, 0);
            }
        }
        return;
    }
#endif
    for (int row = 0; row < rows; row++) for (int column = 0; column < columns; column++) {
        __builtin_memcpy((char*)to + (column * rows + row) * size, (const char*)from + (row * columns + column) * size, size);
    }
}

/* Memory is slower than either pass over a tile, so each fetches ahead for what follows it. */
DG_FN void dg_prefetch(const void* start, int64_t bytes) {
    for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch((const char*)start + at);
}

DG_FN void dg_total_batch(dg_planes* heap, int64_t leaf, dg_nodes* nodes, dg_sources items, const bool tame) {
    nodes->tame = tame;
    DG_EACH_LANE(lane) {
        dg_near run[DG_RUN];
        DG_UNROLLED (int i = 0; i < DG_RUN; i++) {
            run[i] = dg_leaf(dg_take(items, i * DG_LANES + lane), tame);
            if (i % 2 == 1) run[i] = dg_near_combine(run[i - 1], run[i], tame);
            if (i % 4 == 3) run[i] = dg_near_combine(run[i - 2], run[i], tame);
            if (i % 8 == 7) run[i] = dg_near_combine(run[i - 4], run[i], tame);
            if (i < DG_RUN - 1) dg_keep(nodes, i * DG_LANES + lane, run[i]);
        }
        dg_put(heap, leaf + lane, dg_from_near(run[DG_RUN - 1], tame));
    }
}

/* Declares `items`: a batch of `x`, transposed. */
#define DG_TRANSPOSED(k, Type)          \
    _Alignas(64) Type items##k[DG_BATCH]; \
    dg_transpose(items##k, x.at##k + batch * DG_BATCH, DG_LANES, DG_RUN, sizeof(Type));
#define DG_ITEMS_OF(k, Type) items##k,
#define DG_BATCH_ITEMS DG_INPUTS(DG_TRANSPOSED) const dg_sources items = {DG_INPUTS(DG_ITEMS_OF)};
#define DG_PREFETCH_BATCH(k, Type) dg_prefetch(coming.at##k + batch * DG_BATCH, DG_BATCH * sizeof(Type));

/* The total of each run becomes a leaf of the heap. */
DG_LOOP void dg_total_runs(dg_planes* heap, dg_nodes* nodes, dg_sources x, int64_t batches, dg_targets coming) {
    for (int64_t batch = 0; batch < batches; batch++) {
        const int64_t leaf = DG_TILE + batch * DG_LANES;
        DG_OUTPUTS(DG_PREFETCH_BATCH)
        DG_BATCH_ITEMS
        if (dg_all_tame(items.at0, DG_BATCH)) dg_total_batch(heap, leaf, nodes + batch, items, true);
        else dg_total_batch(heap, leaf, nodes + batch, items, false);
    }
}

#if DG_NEAR_PRODUCT
/* Where a tile's prefixes are all normal numbers, a tame run needs no clamping, and one factor scales it. */
DG_FN bool dg_all_normal(const dg_planes* heap, int64_t at, int64_t count) {
    int64_t margins = 0;
    DG_EACH(i, count) margins |= (heap->exponent[at + i] - (1 - DG_BIAS)) | (DG_BIAS - heap->exponent[at + i]);
    return margins >= 0;
}
DG_FN dg_near dg_prefix_at(const dg_planes* heap, int64_t at, bool normal) {
    return normal ? dg_near_of((int32_t)heap->exponent[at], heap->fraction[at]) : dg_to_near(dg_get(heap, at));
}
DG_FN dg_out dg_prefix_result(dg_near p, bool exclusive, bool normal) {
    return normal ? dg_narrow(p.fraction * DG_MATH(dg_pow2)(p.exponent)) : dg_near_result(p, exclusive);
}
#else
#define dg_all_normal(heap, at, count) false
#define dg_prefix_at(heap, at, normal) dg_get(heap, at)
#define dg_prefix_result(p, exclusive, normal) dg_result(p, exclusive)
#endif

/* Row i of `results` is for the prefix of i elements. The first and the last row both get the edge. */
DG_FN void dg_scan_batch(dg_targets results, dg_sources items, const dg_planes* heap, int64_t leaf, int64_t edge,
                         const dg_nodes* nodes, const bool tame, const bool normal) {
    const bool exclusive = edge == leaf;
    DG_EACH_LANE(lane) {
        dg_near prefixes[DG_RUN];
        prefixes[0] = dg_prefix_at(heap, leaf + lane, normal);
        DG_UNROLLED (int i = 1; i < DG_RUN; i++) {
            const dg_near node = dg_near_known(dg_node(nodes, (i - 1) * DG_LANES + lane), tame);
            prefixes[i] = dg_near_combine(prefixes[i & (i - 1)], node, tame);
            dg_give(results, i * DG_LANES + lane, DG_RESULT(dg_prefix_result(prefixes[i], exclusive, normal), prefixes[i],
                                                            dg_take(items, i * DG_LANES + lane)));
        }
        const dg_out at_edge = DG_RESULT(dg_prefix_result(dg_prefix_at(heap, edge + lane, normal), exclusive, normal),
                                         prefixes[0], dg_take(items, lane));
        dg_give(results, lane, at_edge);
        dg_give(results, DG_BATCH + lane, at_edge);
    }
}

/* The leaves now hold the prefix before each run. `edges` has the one prefix that a run outputs and does not
 * compute: that one, or the one after it. */
DG_LOOP void dg_scan_runs(dg_targets out, dg_sources x, const dg_planes* heap, const dg_nodes* nodes, int64_t edges,
                          int64_t batches, dg_sources coming) {
    const bool normal = dg_all_normal(heap, DG_TILE, batches * DG_LANES) && dg_all_normal(heap, edges, batches * DG_LANES);
    for (int64_t batch = 0; batch < batches; batch++) {
#define DG_RESULTS(k, Type) _Alignas(64) Type results##k[DG_BATCH + DG_LANES];
#define DG_RESULTS_OF(k, Type) results##k,
        DG_OUTPUTS(DG_RESULTS)
        const dg_targets results = {DG_OUTPUTS(DG_RESULTS_OF)};
        const int64_t leaf = DG_TILE + batch * DG_LANES, edge = edges + batch * DG_LANES;
        DG_INPUTS(DG_PREFETCH_BATCH)
#if DG_SEES_ELEMENT
        DG_BATCH_ITEMS
#else
        const dg_sources items = x;
#endif
        const bool tame = DG_TAMES && nodes[batch].tame;
        if (tame && normal) dg_scan_batch(results, items, heap, leaf, edge, nodes + batch, true, true);
        else if (tame) dg_scan_batch(results, items, heap, leaf, edge, nodes + batch, true, false);
        else dg_scan_batch(results, items, heap, leaf, edge, nodes + batch, false, false);
#define DG_TRANSPOSE_BACK(k, Type) \
    dg_transpose(out.at##k + batch * DG_BATCH, results##k + (edge == leaf ? 0 : DG_LANES), DG_RUN, DG_LANES, sizeof(Type));
        DG_OUTPUTS(DG_TRANSPOSE_BACK)
    }
}

/* The prefix of the first `count` elements of a run, which are fewer than all. */
static dg_partial dg_prefix_in_run(const dg_planes* heap, const dg_nodes* nodes, int64_t run, int count) {
    if (!count) return dg_get(heap, DG_TILE + run);
    const dg_near node = dg_node(nodes + run / DG_LANES, (count - 1) * DG_LANES + run % DG_LANES);
    return dg_combine_one(dg_prefix_in_run(heap, nodes, run, count & (count - 1)), dg_from_near(node, nodes[run / DG_LANES].tame));
}
