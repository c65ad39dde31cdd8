/* The row copy on the host. A group is a batch of rows, taken field by field so that cache misses overlap. */
#include <string.h>

#include "rows/rows.h"

DG_FN void dg_copy_field(dg_side target, dg_side source, uint32_t width, int32_t rows) {
    for (int32_t row = 0; row < rows; row++) {
        void* place = (void*)dg_row_address(target, row);
        const void* from = (void*)dg_source_address(source, row);
        if (from) memcpy(place, from, width);
        else memset(place, 0, width);
    }
}

void dg_copy_rows(int64_t first, int64_t last, DG_ROWS_PARAMETERS) {
    for (int64_t start = first * batch; start < last * batch; start += batch) {
        const int32_t rows = count - start < batch ? count - start : batch;
        for (int32_t f = 0; f < fields; f++) {
            const uint32_t width = DG_PICK(width, f);
            const dg_side to = DG_SIDE(target, f, start, width), from = DG_SIDE(source, f, start, width);
            /* A constant width turns memcpy into a move or two. */
            switch (width) {
                case 4: dg_copy_field(to, from, 4, rows); break;
                case 8: dg_copy_field(to, from, 8, rows); break;
                case 12: dg_copy_field(to, from, 12, rows); break;
                case 16: dg_copy_field(to, from, 16, rows); break;
                case 24: dg_copy_field(to, from, 24, rows); break;
                default: dg_copy_field(to, from, width, rows);
            }
        }
    }
}
