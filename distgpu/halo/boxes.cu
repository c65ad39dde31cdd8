/* A group takes a tile, and a thread one word of it. */
#include "boxes.h"
#include "kernel/early.h"

extern "C" __global__ void __launch_bounds__(DG_TILE) dg_boxes(const int64_t* table DG_EACH_ARRAY(DG_PARAMETER)) {
    DG_AWAIT_PREDECESSOR();
    const uint64_t arrays[] = {DG_EACH_ARRAY(DG_ADDRESS)};
    const int64_t* tile = table + 2 * (int64_t)blockIdx.x;
    const int64_t* box = table + tile[0];
    const int64_t word = tile[1] + threadIdx.x;
    if (word < box[DG_COUNT]) dg_box_patch(box, arrays, word, 1, 1);
}
