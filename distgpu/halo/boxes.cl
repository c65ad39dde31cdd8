/* A group takes a tile, and a work-item one word of it. */
#include "boxes.h"

__kernel void dg_boxes(uint64_t address DG_EACH_ARRAY(DG_PARAMETER)) {
    const uint64_t arrays[] = {DG_EACH_ARRAY(DG_ADDRESS)};
    dg_box_tile(DG_POINTER(int64_t, address), arrays, get_group_id(0), get_local_id(0));
}
