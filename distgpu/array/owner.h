/* The block that owns a global index along one axis. */
#include "array/search.h"

/* -1 if the index lies beyond a wall's ghost cells. `positive` tells a huge unsigned index from a negative one. */
DG_FN int64_t dg_owner(int64_t index, bool positive, const int64_t* ends, int64_t blocks, int64_t before,
                       int64_t after, bool periodic) {
    const int64_t length = ends[blocks - 1];
    if (length == 0 || (positive && index < 0)) return -1;
    if (index < 0 || index >= length) {
        if (periodic) index = (index % length + length) % length;
        else if (index < -before || index >= length + after) return -1;
        else index = index < 0 ? 0 : length - 1;
    }
    return dg_interval(ends, blocks, index);
}
