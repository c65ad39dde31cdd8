/* What sweep.c and sweep.cl share: both scan an array (outer, length, inner) along its middle axis, in chunks
 * that do not wait for each other. Their one entry point takes:
 *
 *   x         each input, with its dg_strides
 *   out       each output, with `pitch` elements from one outer row to the next
 *   carry     (outer, inner) partials that come before each line, or null
 *   bounds    (outer, chunks, inner) prefixes up to the end of each chunk, or null if there is one chunk
 *   flags     from the list below */
#include "arrays.h"
#include "tree.h"

#define DG_REVERSE 1
#define DG_EXCLUSIVE 2
#define DG_TOTALS 4   /* Write only each chunk's total, as a partial: the first out is (outer, chunks, inner). */
#define DG_PARTIALS 8 /* The first x and out hold partials: this is a scan of chunk totals. */

DG_FN dg_partial dg_before_chunk(const dg_partial* carry, const dg_partial* bounds, int64_t row, int64_t chunk,
                                 int64_t chunks, int64_t column, int64_t inner) {
    if (bounds && chunk) return bounds[(row * chunks + chunk - 1) * inner + column];
    if (carry) return carry[row * inner + column];
    return dg_identity();
}
