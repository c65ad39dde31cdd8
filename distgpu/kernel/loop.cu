/* The CUDA and HIP loop around a Kernel's body. A thread takes DG_CELLS iterations along the first axis. */
#include "early.h"
#include "totals.h"

/* With `restrict`, the loads of all of a thread's cells are under way before its first store. */
#if DG_CELLS > 1
#define DG_ARRAY(T) T* __restrict__
#else
#define DG_ARRAY(T) T*
#endif
#define DG_LAST_STRIDE(stride) (DG_UNIT ? 1 : stride)

#if defined(__HIP__) || defined(__HIPCC_RTC__)
#define DG_OF_LANE(x, mask) __shfl_xor(x, mask)
#else
#define DG_OF_LANE(x, mask) __shfl_xor_sync(0xffffffffu, x, mask)
#endif
#define DG_DECLARE_SHARED(Type, name, ...) __shared__ Type name##_of[256 / DG_LANES];
#define DG_ACROSS_LANES(Type, name, combine, ...)                        \
    _Pragma("unroll") for (int mask = 1; mask < DG_LANES; mask *= 2) {   \
        const Type other = DG_OF_LANE(name, mask);                       \
        name = DG_COMBINE_##combine(name, other);                        \
    }                                                                    \
    if (thread % DG_LANES == 0) name##_of[thread / DG_LANES] = name;
#define DG_ACROSS_WARPS(Type, name, combine, ...) \
    for (int warp = 1; warp < 256 / DG_LANES; warp++) name = DG_COMBINE_##combine(name, name##_of[warp]);

extern "C" __global__ void __launch_bounds__(256)
DG_ENTRY(int64_t start0, int64_t length0, int64_t start1, int64_t length1, int64_t start2,
         int64_t length2 DG_PARAMETERS) {
    DG_AWAIT_PREDECESSOR();
    DG_EACH_TOTAL(DG_BEGIN_TOTAL)
    const int64_t i = DG_AXES > 2 ? (blockIdx.z * blockDim.z + threadIdx.z) * DG_CELLS : 0;
    const int64_t j = DG_AXES > 1 ? (blockIdx.y * blockDim.y + threadIdx.y) * (DG_AXES == 2 ? DG_CELLS : 1) : 0;
    const int64_t k = (int64_t)blockIdx.x * blockDim.x * (DG_AXES == 1 ? DG_CELLS : 1) + threadIdx.x;
#if DG_WRAPS
    for (int64_t a = i; a < length0; a += gridDim.z * blockDim.z)
        for (int64_t b = j; b < length1; b += gridDim.y * blockDim.y)
            for (int64_t c = k; c < length2; c += (int64_t)gridDim.x * blockDim.x) DG_CELL(start0 + a, start1 + b, start2 + c)
#else
    constexpr int di = DG_AXES == 3, dj = DG_AXES == 2, dk = DG_AXES == 1 ? 256 : 0;
#define DG_INSIDE(n) ((DG_AXES < 3 || i + (n) * di < length0) && (DG_AXES < 2 || j + (n) * dj < length1) && k + (n) * dk < length2)
#define DG_CELL_AT(n) DG_CELL(start0 + i + (n) * di, start1 + j + (n) * dj, start2 + k + (n) * dk)
    if (DG_INSIDE(DG_CELLS - 1)) {
        _Pragma("unroll") for (int n = 0; n < DG_CELLS; n++) DG_CELL_AT(n)
    } else if (DG_CELLS > 1) {
        _Pragma("unroll 1") for (int n = 0; DG_INSIDE(n); n++) DG_CELL_AT(n)
    }
#endif
#if DG_TOTALS
    const int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    DG_EACH_TOTAL(DG_DECLARE_SHARED)
    DG_EACH_TOTAL(DG_ACROSS_LANES)
    __syncthreads();
    if (thread) return;
    const int64_t group = ((int64_t)blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
    DG_EACH_TOTAL(DG_ACROSS_WARPS)
    DG_EACH_TOTAL(DG_STORE_TOTAL)
#endif
}
