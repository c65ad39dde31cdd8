/* The OpenCL entry point of axis_group.h. */
#define DG_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#include "axis_group.h"

__kernel void dg_axis(uint64_t x, uint64_t out, uint64_t axes, DG_GROUP_PARAMETERS) {
    __local dg_partial nodes[DG_COLUMNS * DG_THREADS];
    dg_group(get_group_id(0), get_local_id(0), nodes, DG_POINTER(const dg_item, x), DG_POINTER(char, out),
             DG_POINTER(const int64_t, axes), DG_GROUP_ARGUMENTS);
}
