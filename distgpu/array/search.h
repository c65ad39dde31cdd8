/* Find the interval that holds a point, on a line cut into intervals of any length, 0 included. */

#include "kernel/portable.h"

/* The first of `count` ascending ends that lies past the point; `count` if none does. */
DG_FN int64_t dg_interval(const int64_t* ends, int64_t count, int64_t point) {
    int64_t low = 0;
    /* No branch on the data: random points would mispredict half of them. */
    for (; count > 1; count -= count >> 1) low += ends[low + (count >> 1) - 1] <= point ? count >> 1 : 0;
    return low + (count == 1 && ends[low] <= point);
}
