/* The CUDA and HIP entry points of merge_group.h. */
#define DG_BARRIER() __syncthreads()
#include "rows/merge_group.h"

extern "C" __global__ void dg_cut_tiles(DG_MERGE_PARAMETERS) {
    DG_CUT_TILES((int64_t)blockIdx.x * blockDim.x + threadIdx.x)
}

extern "C" __global__ void __launch_bounds__(DG_THREADS, 4) dg_merge(DG_MERGE_PARAMETERS) {
    DG_MERGE_TILE(__shared__, blockIdx.x, threadIdx.x)
}
