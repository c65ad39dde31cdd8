/* The end of a reduction over the ranks of one node, in one launch: the total of this rank's last partials, an
 * exchange of the totals, and their result in rank order. */
#define DG_THREADS 512
#include "kernel/tree.h"
#include "comm/transports/_shared/lane.h"

constexpr int RUN = DG_MOST_PARTIALS / DG_THREADS, WARPS = DG_THREADS / DG_LANES;

extern "C" __global__ void __launch_bounds__(DG_THREADS)
dg_finish(DG_WAIT_PARAMETERS, int32_t slot_bytes, int32_t lanes, const dg_partial* partials, int32_t count, dg_out* out,
          int64_t divisor) {
    __shared__ dg_peers peers;
    __shared__ dg_partial warp_totals[WARPS], totals[DG_RANKS];
    DG_BEGIN_WAITING_KERNEL();
    dg_partial terms[RUN];
    DG_UNROLL for (int i = 0; i < RUN; i++) terms[i] = DG_THREAD * RUN + i < count ? partials[DG_THREAD * RUN + i] : dg_identity();
    dg_lane lane = dg_open_lane(DG_WAIT_ARGUMENTS, slot_bytes, 0, &peers);
    dg_partial total = dg_across_lanes(dg_sweep_up(terms, RUN, 1), DG_LANES);
    if (DG_THREAD % DG_LANES == 0) warp_totals[DG_THREAD / DG_LANES] = total;
    DG_SYNC();
    total = dg_across_lanes(warp_totals[DG_THREAD % WARPS], WARPS);
    for (int32_t p = 0; DG_THREAD == 0 && dg_sends(&lane) && p < size; p++) {
        if (p != rank) *(dg_partial*)dg_outbox(&lane, p) = total;
    }
    if (!dg_meet(&lane, (~0u >> (32 - size)) & ~(1u << rank))) return;
    if (lane.failed) return dg_spoil(out, sizeof(dg_out));
    DG_EACH_RANK(p, size) {
        if (p != rank) totals[p] = *(const dg_partial*)dg_inbox(&lane, p);
    }
    DG_SYNC();
    if (DG_THREAD) return;
    totals[rank] = total;
    total = totals[0];
    for (int32_t p = 1; p < size; p++) total = dg_combine(total, totals[p]);
    *out = dg_conclude(total, divisor);
}
