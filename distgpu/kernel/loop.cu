/* The CUDA and HIP loop around a Kernel's body: one thread an iteration. */
#include "early.h"

#define DG_ARRAY(T) T*
#define DG_LAST_STRIDE(stride) stride

extern "C" __global__ void __launch_bounds__(256)
DG_ENTRY(int64_t start0, int64_t length0, int64_t start1, int64_t length1, int64_t start2,
         int64_t length2 DG_PARAMETERS) {
    DG_AWAIT_PREDECESSOR();
    int64_t k = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    /* A grid has at most 65,535 groups along y and z, and on HIP fewer than 2^32 threads along x. Those axes loop. */
#if defined(__HIP__) || defined(__HIPCC_RTC__)
    for (; k < length2; k += (int64_t)gridDim.x * blockDim.x)
#else
    if (k < length2)
#endif
#if DG_AXES > 2
    for (int64_t i = blockIdx.z * blockDim.z + threadIdx.z; i < length0; i += gridDim.z * blockDim.z)
#endif
#if DG_AXES > 1
        for (int64_t j = blockIdx.y * blockDim.y + threadIdx.y; j < length1; j += gridDim.y * blockDim.y)
#endif
            DG_BODY(start0 + i, start1 + j, start2 + k);
}
