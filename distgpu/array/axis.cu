/* The CUDA and HIP entry point of axis_group.h. */
#define DG_BARRIER() __syncthreads()
#include "axis_group.h"
#include "kernel/early.h"

/* Left to itself, ptxas saves registers by waiting for each load before the next. Four groups leave it 64. */
extern "C" __global__ void __launch_bounds__(DG_THREADS, 4)
dg_axis(const dg_item* x, void* out, const int64_t* axes, DG_GROUP_PARAMETERS) {
    __shared__ dg_partial nodes[DG_COLUMNS * DG_THREADS];
    DG_AWAIT_PREDECESSOR();
    dg_group(blockIdx.x, threadIdx.x, nodes, x, out, axes, DG_GROUP_ARGUMENTS);
}
