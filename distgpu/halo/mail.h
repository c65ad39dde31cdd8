/* The boxes of a halo that go straight to the neighbours' memory, or have come from them, or both in one launch.
 * The first `posted` arrays are post boxes. */
#include "boxes.h"
#include "comm/transports/_shared/post.h"

#define DG_MAIL_PARAMETERS                                                                                  \
    DG_POST_PARAMETERS, const int64_t *packing, int64_t packed, const int64_t *unpacking, int64_t unpacked, \
        int32_t posted DG_EACH_ARRAY(DG_PARAMETER)
#define DG_SHIFTED(n) array##n + (n < posted ? post.shift : 0),

#define DG_MAIL                                                                                                 \
    {                                                                                                           \
        DG_GROUP_WIDE int32_t last_group, missing;                                                              \
        const dg_post post = dg_open_post(block, place, half, phases, resume);                                  \
        const uint64_t arrays[] = {DG_EACH_ARRAY(DG_SHIFTED)};                                                  \
        for (int64_t tile = group; !resume && !post.broken && tile < packed; tile += groups) {                  \
            dg_box_tile(packing, arrays, tile, DG_THREAD);                                                      \
        }                                                                                                       \
        if ((phases & DG_SIGNAL) && !resume) dg_signal_post(&post, block, rank, size, neighbours, groups, &last_group); \
        if (!(phases & DG_WAIT) || dg_wait_post(&post, DG_WAIT_ARGUMENTS, neighbours, group, &missing)) {       \
            for (int64_t tile = group; tile < unpacked; tile += groups) dg_box_tile(unpacking, arrays, tile, DG_THREAD); \
        }                                                                                                       \
    }

#if DG_GPU
extern "C" __global__ void __launch_bounds__(DG_THREADS, 4) dg_mail(DG_MAIL_PARAMETERS) {
    DG_AWAIT_PREDECESSOR();
    const int32_t group = blockIdx.x;
    DG_MAIL
}
#else
void dg_mail(int64_t first, int64_t last, DG_MAIL_PARAMETERS) {
    for (int32_t group = first; group < last; group++) DG_MAIL
}
#endif
