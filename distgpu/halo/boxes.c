#include "boxes.h"

void dg_boxes(int64_t first, int64_t last, const int64_t* table DG_EACH_ARRAY(DG_PARAMETER)) {
    const uint64_t arrays[] = {DG_EACH_ARRAY(DG_ADDRESS)};
    for (int64_t tile = first; tile < last; tile++) dg_box_tile(table, arrays, tile, 0);
}
