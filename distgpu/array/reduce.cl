/* The OpenCL reduction (see reduce.h): a run of terms in each work-item, then a tree in local memory. */
#include "reduce.h"

#define DG_ITEMS (DG_CHUNK / DG_THREADS)

__kernel void dg_reduce(uint64_t a, uint64_t b, uint64_t out, uint64_t parts, int32_t part_count, uint64_t axes,
                        int32_t axis_count, int32_t flags, int64_t divisor) {
    __local dg_partial nodes[DG_THREADS];
    const int thread = get_local_id(0), first = thread * DG_ITEMS;
    const dg_chunk chunk = dg_chunk_of(get_group_id(0), DG_POINTER(const int64_t, parts), part_count);
    dg_partial terms[DG_ITEMS];
    dg_terms(terms, DG_ITEMS, chunk.start + first, chunk.count - first, DG_POINTER(const dg_in, a),
             DG_POINTER(const dg_other, b), DG_POINTER(const int64_t, axes), axis_count, flags);
    nodes[thread] = dg_sweep_up(terms, DG_ITEMS, 1);
    for (int size = 1; size < DG_THREADS; size *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if ((thread & (2 * size - 1)) == 0) nodes[thread] = dg_combine(nodes[thread], nodes[thread + size]);
    }
    if (thread == 0) dg_deliver(DG_POINTER(char, out), get_group_id(0), nodes[0], flags, divisor);
}
