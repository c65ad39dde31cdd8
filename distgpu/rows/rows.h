/* Copy chosen rows of up to eight fields in one launch: what rows.c, rows.cu and rows.cl share. */

#include "kernel/portable.h"

/* The addresses are arguments rather than a table in memory, so that a launch needs no upload. */
#define DG_SIDE_PARAMETERS(side) uint64_t side##_index, int64_t side##_first, uint32_t side##_record
#define DG_FIELD_PARAMETERS(f) uint64_t source##f, uint64_t target##f, uint32_t width##f
#define DG_ROWS_PARAMETERS                                                                              \
    int64_t count, int32_t batch, int32_t lane_bits, int32_t fields, DG_SIDE_PARAMETERS(source),        \
        DG_SIDE_PARAMETERS(target), DG_FIELD_PARAMETERS(0), DG_FIELD_PARAMETERS(1),                     \
        DG_FIELD_PARAMETERS(2), DG_FIELD_PARAMETERS(3), DG_FIELD_PARAMETERS(4), DG_FIELD_PARAMETERS(5), \
        DG_FIELD_PARAMETERS(6), DG_FIELD_PARAMETERS(7)

#define DG_PICK(name, f)                                                        \
    (f < 4 ? (f < 2 ? (f < 1 ? name##0 : name##1) : (f < 3 ? name##2 : name##3)) \
           : (f < 6 ? (f < 5 ? name##4 : name##5) : (f < 7 ? name##6 : name##7)))

/* One field at one end of a batch: row r is at address + stride * index[r], or else address + stride * r. */
typedef struct {
    uint64_t address;
    const int64_t* index;
    uint32_t stride;
} dg_side;

DG_FN dg_side dg_make_side(uint64_t address, uint64_t index, int64_t first, uint32_t stride) {
    dg_side side = {address, 0, stride};
    if (index) side.index = DG_POINTER(const int64_t, index) + first;
    else if (address) side.address += first * stride;
    return side;
}

/* Field f's `source` or `target`, for the batch that begins at row `start`. */
#define DG_SIDE(side, f, start, width) \
    dg_make_side(DG_PICK(side, f), side##_index, side##_first + start, side##_record ? side##_record : width)

DG_FN uint64_t dg_row_address(dg_side side, uint32_t row) {
    return side.address + (side.index ? (uint64_t)side.index[row] : row) * side.stride;
}

/* The same for a source, or 0 for a row of zeros: all rows at address 0, and those whose index is negative. */
DG_FN uint64_t dg_source_address(dg_side side, uint32_t row) {
    const int64_t at = side.index ? side.index[row] : row;
    return side.address && at >= 0 ? side.address + (uint64_t)at * side.stride : 0;
}
