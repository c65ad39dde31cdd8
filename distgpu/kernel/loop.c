/* The host's loop around a Kernel's body. A group is a few rows of up to DG_RUN cells, and the groups that follow it
 * have the same rows of the next planes. _variant.py counts them. */
#include "totals.h"
#define DG_ARRAY(T) T*

/* Under this pragma gcc and clang let all lanes share one copy of an inlined function's local array. So a body
 * that might have one is left to the compiler, which vectorises it behind a test for overlapping arrays. */
#if DG_PLAIN_BODY
#define DG_CLAUSE(Type, name, combine, ...) reduction(DG_OPENMP_##combine : name)
#define DG_OPENMP_sum +
#define DG_OPENMP_max max
#define DG_OPENMP_min min
#define DG_PRAGMA_NOW(text) _Pragma(#text)
#define DG_PRAGMA(text) DG_PRAGMA_NOW(text)
#define DG_INDEPENDENT DG_PRAGMA(omp simd DG_EACH_TOTAL(DG_CLAUSE))
#else
#define DG_INDEPENDENT
#endif

#define DG_INNER_LOOPS                          \
    for (int64_t j = top; j < bottom; j++) {    \
        DG_INDEPENDENT for (int64_t k = from; k < to; k++) DG_CELL(i, j, k) \
    }

void DG_ENTRY(int64_t first, int64_t last, int64_t start0, int64_t length0, int64_t start1, int64_t length1,
              int64_t start2, int64_t length2 DG_PARAMETERS) {
    const int64_t runs = length2 <= DG_RUN ? 1 : (length2 + DG_RUN - 1) / DG_RUN;
    const int64_t height = length2 * DG_ROWS <= DG_GROUP_CELLS ? DG_ROWS : DG_GROUP_CELLS / (runs == 1 ? length2 : DG_RUN);
    for (int64_t group = first; group < last; group++) {
        const int64_t column = DG_AXES > 2 && length0 ? group / length0 : group, band = DG_AXES > 1 ? column / runs : 0;
        const int64_t i = start0 + (DG_AXES > 2 ? group - column * length0 : 0);
        const int64_t top = start1 + band * height, from = start2 + (column - band * runs) * DG_RUN;
        const int64_t bottom = DG_AXES == 1 ? top + 1 : top + height < start1 + length1 ? top + height : start1 + length1;
        const int64_t to = !length0 ? from : from + DG_RUN < start2 + length2 ? from + DG_RUN : start2 + length2;
        DG_EACH_TOTAL(DG_BEGIN_TOTAL)
        /* A last stride that the compiler knows to be 1 gives vector loads instead of gathers. */
        if (DG_UNIT_STRIDES) {
#define DG_LAST_STRIDE(stride) 1
            DG_INNER_LOOPS
#undef DG_LAST_STRIDE
        } else {
#define DG_LAST_STRIDE(stride) stride
            DG_INNER_LOOPS
        }
        DG_EACH_TOTAL(DG_STORE_TOTAL)
    }
}
