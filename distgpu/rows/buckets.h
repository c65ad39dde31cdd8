/* A stable counting sort. Each iteration has a tile of items, and a cursor of its own for each bucket. */

#include "array/search.h"

/* Without `order`, count the tile's items. With it, the cursors hold the running sum of those counts, and
 * the items are dealt out backwards. A key's bucket is its interval among `ends`, or else one of its digits. */
DG_FN void dg_deal_tile(int64_t start, int64_t stop, const int64_t* keys, const int64_t* items,
                        const int64_t* ends, int64_t buckets, int32_t shift, int64_t* cursors, int64_t stride,
                        int64_t* order) {
    for (int64_t at = stop - 1; at >= start; at--) {
        const int64_t item = items ? items[at] : at, key = keys[item];
        const int64_t bucket = ends ? dg_interval(ends, buckets, key) : key >> shift & (buckets - 1);
        if (order) order[--cursors[bucket * stride]] = item;
        else cursors[bucket * stride]++;
    }
}
