/* The stable merge of two sorted runs: what merge.c, merge.cu and merge.cl share. */
#include "rows/sort_keys.h"

/* A key's value is `base` plus its entry in `values`, or without those plus its position. */
typedef struct {
    const dg_key* keys;
    const uint64_t* values;
    int64_t count, base;
} dg_sorted;

#define DG_SORTED_PARAMETERS(x) uint64_t x##_keys, uint64_t x##_values, int64_t x##_count, int64_t x##_base
#define DG_SORTED(x) {DG_POINTER(const dg_key, x##_keys), DG_POINTER(const uint64_t, x##_values), x##_count, x##_base}

/* `keys` and `values` are the results, and the latter may be 0. `cuts` has the diagonal's cut at each end of a tile. */
#define DG_MERGE_PARAMETERS                                                                          \
    DG_SORTED_PARAMETERS(a), DG_SORTED_PARAMETERS(b), uint64_t keys, uint64_t values, uint64_t cuts, \
        uint64_t flip, uint64_t infinity

/* How many of the merge's first `diagonal` keys come from `a`, which wins ties. */
#define DG_DEFINE_CUT(name, Index)                                                                                \
    DG_FN Index name(const dg_key* a, Index a_count, const dg_key* b, Index b_count, Index diagonal, dg_key flip, \
                     dg_key infinity) {                                                                           \
        Index low = diagonal > b_count ? diagonal - b_count : 0, high = diagonal < a_count ? diagonal : a_count;  \
        while (low < high) {                                                                                      \
            const Index middle = (low + high) >> 1;                                                               \
            if (dg_code(a[middle], flip, infinity) <= dg_code(b[diagonal - 1 - middle], flip, infinity)) {        \
                low = middle + 1;                                                                                 \
            } else {                                                                                              \
                high = middle;                                                                                    \
            }                                                                                                     \
        }                                                                                                         \
        return low;                                                                                               \
    }
DG_DEFINE_CUT(dg_cut, int64_t)
