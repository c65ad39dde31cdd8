/* The OpenCL loop around a Kernel's body: one work-item an iteration. */
#include "totals.h"
#define DG_ARRAY(T) uint64_t
#define DG_LAST_STRIDE(stride) (DG_UNIT ? 1 : stride)

#define DG_DECLARE_SHARED(Type, name, ...) __local Type name##_of[256];
#define DG_SHARE(Type, name, ...) name##_of[item] = name;
#define DG_TAKE_IN(Type, name, combine, ...) name##_of[item] = name = DG_COMBINE_##combine(name, name##_of[item + size]);

__kernel void DG_ENTRY(int64_t start0, int64_t length0, int64_t start1, int64_t length1, int64_t start2,
                       int64_t length2 DG_PARAMETERS) {
    DG_EACH_TOTAL(DG_DECLARE_SHARED)
    DG_EACH_TOTAL(DG_BEGIN_TOTAL)
    const int64_t i = get_global_id(2), j = get_global_id(1), k = get_global_id(0);
#if DG_WRAPS
    for (int64_t a = i; a < length0; a += get_global_size(2))
        for (int64_t b = j; b < length1; b += get_global_size(1))
            for (int64_t c = k; c < length2; c += get_global_size(0)) DG_CELL(start0 + a, start1 + b, start2 + c)
#else
    if (i < length0 && j < length1 && k < length2) DG_CELL(start0 + i, start1 + j, start2 + k)
#endif
#if DG_TOTALS
    const int item = (get_local_id(2) * get_local_size(1) + get_local_id(1)) * get_local_size(0) + get_local_id(0);
    const int64_t group = (get_group_id(2) * get_num_groups(1) + get_group_id(1)) * get_num_groups(0) + get_group_id(0);
    DG_EACH_TOTAL(DG_SHARE)
    for (int size = 128; size; size /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (item < size) { DG_EACH_TOTAL(DG_TAKE_IN) }
    }
    if (item == 0) { DG_EACH_TOTAL(DG_STORE_TOTAL) }
#endif
}
