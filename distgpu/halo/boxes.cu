/* A group takes a tile, and a thread one word of it. */
#include "boxes.h"
#include "kernel/early.h"

extern "C" __global__ void __launch_bounds__(DG_TILE) dg_boxes(const int64_t* table DG_EACH_ARRAY(DG_PARAMETER)) {
    DG_AWAIT_PREDECESSOR();
    const uint64_t arrays[] = {DG_EACH_ARRAY(DG_ADDRESS)};
    dg_box_tile(table, arrays, blockIdx.x, threadIdx.x);
}
