#include "rows/rows_lanes.h"

extern "C" __global__ void __launch_bounds__(128, 8) dg_copy_rows(DG_ROWS_PARAMETERS) {
    DG_COPY_ROWS((int64_t)blockIdx.x * blockDim.x + threadIdx.x)
}
