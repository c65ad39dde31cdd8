/* What the body of every Kernel can use. */
#ifndef DG_PRELUDE_H
#define DG_PRELUDE_H
#include "portable.h"
#include "numbers.h"
#include "atomics.h"
#include "standard_math.h"
#include "complex_math.h"

/* C has no min and max, and the others' overloads refuse mixed types such as min(i, 3). */
#undef min
#undef max
#undef abs
#define min(a, b) ((b) < (a) ? (b) : (a))
#define max(a, b) ((b) > (a) ? (b) : (a))
#define abs(x) ((x) <= 0 ? 0 - (x) : (x))

/* Ordinary names in C that another dialect reserves. */
#if DG_OPENCL
#define constant constant_
#define generic generic_
#define global global_
#define half half_
#define kernel kernel_
#define local local_
#define pipe pipe_
#define private private_
#elif DG_GPU
#define delete delete_
#define new new_
#define private private_
#define public public_
#define this this_
#define restrict __restrict__
#endif

/* A preamble's functions then need no __device__. NVRTC has an option for this. */
#if defined(__HIP__) || defined(__HIPCC_RTC__)
#pragma clang force_cuda_host_device begin
#define DG_END_OF_USER_CODE _Pragma("clang force_cuda_host_device end")
#else
#define DG_END_OF_USER_CODE
#endif

#endif
