/* The CUDA and HIP reduction (see reduce.h). In each round a warp reads one stretch of the chunk, RUN
 * neighbours to a lane. */
#include "reduce.h"
#include "kernel/early.h"

constexpr int RUN = 4, ITEMS = DG_CHUNK / DG_THREADS, ROUNDS = ITEMS / RUN, WARPS = DG_THREADS / DG_LANES;
/* A lane's loads among which at most one row ends. Several need unit strides. */
constexpr int STRETCH = DG_ROWS ? DG_ROWS : 1;

template <class T> struct alignas(RUN * sizeof(T) < 16 ? RUN * sizeof(T) : 16) dg_run { T at[RUN]; };
template <class T> DG_FN bool dg_aligned(const T* x) { return (uint64_t)x % alignof(dg_run<T>) == 0; }

/* A warp's total of an array with ghost cells, whose rows are not aligned. So a lane takes single elements, and the
 * tree's first levels are across the lanes: at each, two lanes swap half of their terms, and keep half as many. */
DG_FN dg_partial dg_total_of_rows(int64_t start, const dg_in* a, const dg_other* b, const int64_t* axes, int32_t axis_count) {
    const int lane = threadIdx.x % DG_LANES;
    const dg_place place = dg_locate(start + lane, axes, axis_count);
    const int64_t *row = axes + 4, *plane = axes + 4 * (axis_count - 1);
    const int64_t a_row = row[2] - axes[0] * axes[2], a_plane = plane[2] - row[0] * row[2];
    const int64_t b_row = row[3] - axes[0] * axes[3], b_plane = plane[3] - row[0] * row[3];
    const int32_t width = axes[0], height = row[0];
    int32_t run = place.run, rows = place.rows;
    a += place.a, b += place.b;
    dg_partial terms[ITEMS];
    DG_UNROLL for (int first = 0; first < ITEMS; first += STRETCH) {
        const dg_in* a_next = a + (rows == 1 ? a_row + a_plane : a_row);
        const dg_other* b_next = b + (rows == 1 ? b_row + b_plane : b_row);
        DG_UNROLL for (int i = 0; i < STRETCH; i++) {
            const bool next = i && i * DG_LANES >= run;
            terms[first + i] = dg_term((next ? a_next : a)[i * DG_LANES], (next ? b_next : b)[i * DG_LANES]);
        }
        run -= STRETCH * DG_LANES;
        if (run <= 0) a = a_next, b = b_next, run += width, rows = rows == 1 ? height : rows - 1;
        a += STRETCH > 1 ? STRETCH * DG_LANES : DG_LANES * place.a_step;
        b += STRETCH > 1 ? STRETCH * DG_LANES : DG_LANES * place.b_step;
    }
    DG_UNROLL for (int level = 0; ITEMS >> level > 1; level++) {
        const bool right = lane >> level & 1;
        DG_UNROLL for (int i = 0; i < ITEMS / 2; i++) {
            if (i >= ITEMS / 2 >> level) continue;
            const dg_partial even = terms[2 * i], odd = terms[2 * i + 1];
            terms[i] = dg_combine(right ? odd : even, dg_swap_lanes(right ? even : odd, 1 << level));
        }
    }
    if (DG_LANES > ITEMS) terms[0] = dg_combine(terms[0], dg_swap_lanes(terms[0], ITEMS));
    return dg_across_lanes(terms[0], ITEMS);
}

DG_FN dg_partial dg_total_of_runs(dg_chunk chunk, const dg_in* a, const dg_other* b, const int64_t* axes, int32_t axis_count,
                                  int32_t flags) {
    const int first = (threadIdx.x / DG_LANES * ROUNDS * DG_LANES + threadIdx.x % DG_LANES) * RUN;
    const bool dense = !axis_count && !(flags & DG_PARTIALS) && chunk.count == DG_CHUNK;
    dg_partial rounds[ROUNDS], terms[RUN];
    if (dense && dg_aligned(a + chunk.start) && dg_aligned(b + chunk.start)) {
        DG_UNROLL for (int round = 0; round < ROUNDS; round++) {
            const dg_run<dg_in> x = ((const dg_run<dg_in>*)(a + chunk.start + first))[round * DG_LANES];
            const dg_run<dg_other> y = ((const dg_run<dg_other>*)(b + chunk.start + first))[round * DG_LANES];
            DG_UNROLL for (int i = 0; i < RUN; i++) terms[i] = dg_term(x.at[i], y.at[i]);
            rounds[round] = dg_sweep_up(terms, RUN, 1);
        }
    } else {
        DG_UNROLL for (int round = 0; round < ROUNDS; round++) {
            const int at = first + round * DG_LANES * RUN;
            const dg_place place = dg_locate(chunk.start + at, axes, axis_count);
            if (!(flags & DG_PARTIALS) && at + RUN <= chunk.count && place.run >= RUN) {
                DG_UNROLL for (int i = 0; i < RUN; i++) {
                    terms[i] = dg_term(a[place.a + i * place.a_step], b[place.b + i * place.b_step]);
                }
            } else {
                dg_terms(terms, RUN, chunk.start + at, chunk.count - at, a, b, axes, axis_count, flags);
            }
            rounds[round] = dg_sweep_up(terms, RUN, 1);
        }
    }
    DG_UNROLL for (int round = 0; round < ROUNDS; round++) rounds[round] = dg_across_lanes(rounds[round], DG_LANES);
    return dg_sweep_up(rounds, ROUNDS, 1);
}

extern "C" __global__ void __launch_bounds__(DG_THREADS)
dg_reduce(const dg_in* a, const dg_other* b, void* out, const int64_t* parts, int32_t part_count,
          const int64_t* axes, int32_t axis_count, int32_t flags, int64_t divisor) {
    __shared__ dg_partial warp_totals[WARPS];
    const dg_chunk chunk = dg_chunk_of(blockIdx.x, parts, part_count);
    const int warp = threadIdx.x / DG_LANES;
    DG_AWAIT_PREDECESSOR();
#if DG_ROWS
    const dg_partial total = chunk.count == DG_CHUNK
        ? dg_total_of_rows(chunk.start + warp * ITEMS * DG_LANES, a, b, axes, axis_count)
        : dg_total_of_runs(chunk, a, b, axes, axis_count, 0);
#else
    const dg_partial total = dg_total_of_runs(chunk, a, b, axes, axis_count, flags);
#endif
    if (threadIdx.x % DG_LANES == 0) warp_totals[warp] = total;
    __syncthreads();
    if (threadIdx.x == 0) dg_deliver(out, blockIdx.x, dg_sweep_up(warp_totals, WARPS, 1), flags, divisor);
}
