/* An unweighted histogram on an accelerator. Each group counts a tile of cells in its shared memory, where atomic
 * adds are several times as fast, and then adds its counts to one of the `copies` in `sums`. */
#include "kernel/atomics.h"
#include "rows/histogram.h"

#if DG_GPU
#define DG_ENTRY_POINT extern "C" __global__ void __launch_bounds__(DG_THREADS)
#define DG_OF_GROUP __shared__
#define DG_GROUP blockIdx.x
#define DG_THREAD threadIdx.x
#define DG_BARRIER() __syncthreads()
#define DG_INCREMENT(count) atomicAdd(count, 1u)
#else
#define DG_ENTRY_POINT __kernel void
#define DG_OF_GROUP __local
#define DG_GROUP get_group_id(0)
#define DG_THREAD get_local_id(0)
#define DG_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define DG_INCREMENT(count) atomic_inc(count)
#endif

#define DG_COUNT_AS(cell_type)                                                                            \
    for (int64_t at = start + thread; at < stop; at += DG_THREADS) {                                      \
        const int64_t bin = dg_bin(DG_POINTER(const uint8_t, cells), at, cell_type, least, span, whole,   \
                                   DG_POINTER(const int64_t, edges), bins, first, scale);                 \
        if (bin >= 0) DG_INCREMENT(counts + bin);                                                         \
    }

DG_ENTRY_POINT dg_tally(int64_t size, uint64_t cells, int32_t type, uint64_t least, uint64_t span, int32_t whole,
                        uint64_t edges, int64_t bins, double first, double scale, int64_t copies, uint64_t sums) {
    DG_OF_GROUP uint32_t counts[DG_MOST_BINS];
    const int64_t group = DG_GROUP, start = group * DG_TILE, stop = start + DG_TILE < size ? start + DG_TILE : size;
    const int32_t thread = DG_THREAD;
    for (int32_t bin = thread; bin < bins; bin += DG_THREADS) counts[bin] = 0;
    DG_BARRIER();
    /* The usual types get loops of their own, with no switch for each cell. */
    if (type == DG_FLOATING + 4) {
        DG_COUNT_AS(DG_FLOATING + 4)
    } else if (type == DG_FLOATING + 8) {
        DG_COUNT_AS(DG_FLOATING + 8)
    } else {
        DG_COUNT_AS(type)
    }
    DG_BARRIER();
    int64_t* own = DG_POINTER(int64_t, sums) + (group & (copies - 1)) * bins;
    for (int32_t bin = thread; bin < bins; bin += DG_THREADS)
        if (counts[bin]) atomic_add(own + bin, (int64_t)counts[bin]);
}
