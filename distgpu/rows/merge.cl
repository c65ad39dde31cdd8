/* The OpenCL entry points of merge_group.h. */
#define DG_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#include "rows/merge_group.h"

__kernel void dg_cut_tiles(DG_MERGE_PARAMETERS) { DG_CUT_TILES(get_global_id(0)) }

__kernel void dg_merge(DG_MERGE_PARAMETERS) { DG_MERGE_TILE(__local, get_group_id(0), get_local_id(0)) }
