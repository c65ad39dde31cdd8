/* Many boxes in one launch on a GPU: the table has a target and a source for each. A group takes a tile of one. */
#include "cells.h"
#include "kernel/early.h"

extern "C" __global__ void __launch_bounds__(DG_THREADS, 4)
    dg_copy_boxes(const dg_cells* table, uint32_t boxes, char* target, const char* source) {
    DG_AWAIT_PREDECESSOR();
    const dg_cells* pair = table + 2 * (blockIdx.x % boxes);
    const uint32_t first = blockIdx.x / boxes * DG_TILE, nbytes = (uint32_t)pair->nbytes;
    const uint32_t last = first + DG_TILE < nbytes ? first + DG_TILE : nbytes;
    dg_copy_cells(threadIdx.x, target, pair[0], source, pair[1], first, last, DG_NEITHER_ONCE);
}
