/* The CUDA and HIP scan of an array (outer, length, inner) along its middle axis, in a single pass.
 *
 * A block takes a tile of ROWS x DG_SPAN x DG_WIDTH elements, which _tuning.py shapes to suit the array. A line
 * of the tile is shared by PARTS threads, each with DG_ITEMS neighbours. The tree is climbed by thread, by warp,
 * by block and among blocks (lookback.h), and descended the same way. Meanwhile the elements wait in shared
 * memory, so that few registers are held and many tiles are in flight.
 *
 * With DG_WALKS, a block takes all the tiles of its lines in turn, and waits for no other.
 *
 * DG_PLANES(X) is X(number, input type, output type) for each plane of staging.h; an output has that of its own number.
 * DG_STAGED(X) is X(input, plane, whether it is broadcast) for the inputs that vary along a line. The others, in
 * DG_STEADY(X), take one register.
 *
 * With DG_TOTALS, the first output gets only the total of each line, as (outer, inner) partials. */
#include "arrays.h"
#include "tree.h"
#include "near.h"

constexpr unsigned PARTS = DG_SPAN / DG_ITEMS, LINES = DG_THREADS / PARTS, ROWS = LINES / DG_WIDTH;
constexpr unsigned LANES_PER_COLUMN = DG_WIDTH < DG_LANES ? DG_LANES / DG_WIDTH : 1;
constexpr unsigned WARP_PARTS = PARTS < LANES_PER_COLUMN ? PARTS : LANES_PER_COLUMN, WARPS = PARTS / WARP_PARTS;
constexpr unsigned RUNS = DG_ITEMS / DG_RUN;

#include "staging.h"
#include "lookback.h"

/* Unrolled in full, a costly operator would not fit the instruction cache. Registers take no variable index, so
 * the runs' partials pass through a queue. */
constexpr int UNROLLED_RUNS = DG_UNROLLED_RUNS;
#define DG_EACH_RUN(run) _Pragma("unroll UNROLLED_RUNS") for (int run = 0; run < RUNS; run++)
DG_FN void dg_shift(dg_partial* queue) { DG_UNROLL for (int i = 1; i < RUNS; i++) queue[i - 1] = queue[i]; }

#define DG_NAME_PLANE(p, In, Out) typedef dg_plane<In, Out> dg_plane##p;
DG_PLANES(DG_NAME_PLANE)

/* A thread's own slots in each plane, and its elements of the steady inputs. */
#define DG_ITEMS_IN(p, In, Out) dg_plane##p::dg_slot* in_plane##p;
struct dg_items { DG_PLANES(DG_ITEMS_IN) dg_in steady; };

/* Call `use` with the nodes of a run (for each element, the largest that ends with it), its elements, and whether
 * they are tame. */
template <class Use> DG_FN void dg_with_run(const dg_items& items, unsigned run, Use use) {
    dg_in elements[DG_RUN];
    DG_IN firsts[DG_RUN];
    DG_UNROLL for (int i = 0; i < DG_RUN; i++) {
#define DG_TAKE(k, p, broadcast) DG_OF(elements[i], k) = dg_plane##p::dg_item(items.in_plane##p, run * DG_RUN + i);
#define DG_TAKE_STEADY(k) DG_OF(elements[i], k) = DG_OF(items.steady, k);
        DG_STAGED(DG_TAKE)
        DG_STEADY(DG_TAKE_STEADY)
        firsts[i] = DG_OF(elements[i], 0);
    }
    auto climb = [&](bool tame) {
        dg_near nodes[DG_RUN];
        DG_UNROLL for (int i = 0; i < DG_RUN; i++) {
            nodes[i] = dg_leaf(elements[i], tame);
            DG_UNROLL for (int size = 1; size < DG_RUN; size *= 2) {
                if ((i + 1) % (2 * size) == 0) nodes[i] = dg_near_combine(nodes[i - size], nodes[i], tame);
            }
        }
        use(nodes, elements, tame);
    };
    if (DG_RUN <= 8 && dg_all_tame(firsts, DG_RUN)) climb(true);
    else climb(false);
}

#define DG_INPUT(k, Type) const Type* x##k, DG_STRIDE_PARAMETERS(k)
#define DG_OUTPUT(k, Type) Type* out##k,
#define DG_PARAMETERS                                                                                    \
    DG_INPUTS(DG_INPUT) DG_OUTPUTS(DG_OUTPUT) const dg_partial* carry, uint64_t* board, int64_t outer, \
        int64_t length, int64_t inner, int64_t pitch, uint32_t tiles, uint32_t strips, uint32_t posts

/* Tiles are numbered by layer, then along the line, then by strip. */
DG_FN void dg_scan_tile(const unsigned block, DG_PARAMETERS) {
#define DG_SLOTS(p, In, Out) __shared__ dg_plane##p::dg_slots slots##p[dg_plane##p::SLOT_VECTORS];
    DG_PLANES(DG_SLOTS)
    __shared__ dg_partial warp_nodes[WARPS > 1 || DG_CHAINED ? (WARPS + 1) * LINES : 1];

    const unsigned thread = threadIdx.x % DG_THREADS, column = thread % DG_WIDTH;
    const unsigned part = thread / DG_WIDTH % PARTS, row = thread / (DG_WIDTH * PARTS);
    auto window_of = [&](unsigned block) {
        dg_window window;
        const unsigned stack = DG_WIDTH > 1 ? block / strips : block;
        window.strip = DG_WIDTH > 1 ? block % strips : 0;
        window.tile = DG_CHAINED ? stack % tiles : 0;
        window.layer = DG_CHAINED ? stack / tiles : stack;
        const int64_t done = (int64_t)window.tile * DG_SPAN, start = DG_REVERSE ? length - done - DG_SPAN : done;
        window.start = start;
        window.across = 1;
        window.pitch = pitch;
        window.inner = DG_WIDTH > 1 ? inner : 1;
        window.origin = window.first_row() * pitch + start * window.inner + window.first_column();
        window.rows = dg_at_most(outer - window.first_row(), ROWS);
        window.count = dg_at_most(length - done, DG_SPAN);
        window.columns = dg_at_most(window.inner - window.first_column(), DG_WIDTH);
        return window;
    };
    const dg_window window = window_of(block);
    const int64_t first_row = window.first_row(), first_column = window.first_column();
    const unsigned ahead = block + (DG_WALKS ? strips : DG_PREFETCH);
    const dg_strides strides[] = {DG_INPUTS(DG_STRIDES)};
#define DG_FETCH(k, p, broadcast) if (!broadcast) dg_plane##p::dg_prefetch_tile(x##k, window_of(ahead));
#define DG_LOAD(k, p, broadcast) \
    dg_plane##p::dg_load_tile<broadcast>(slots##p, x##k, broadcast ? dg_broadcast(window, strides[k]) : window);
#define DG_LOAD_STEADY(k) \
    DG_OF(items.steady, k) = x##k[(first_row + row) * strides[k].row + (first_column + column) * strides[k].column];
    dg_items items = {};
    if (row < window.rows && column < window.columns) { DG_STEADY(DG_LOAD_STEADY) }
    DG_STAGED(DG_LOAD)
    dg_await_tiles();
    if (DG_PREFETCH && !DG_WALKS && ahead < gridDim.x) { DG_STAGED(DG_FETCH) }
    __syncthreads();

    /* Only the nodes above runs of DG_RUN elements are kept. Those below are computed again. */
#define DG_FIND_ITEMS(p, In, Out) items.in_plane##p = dg_plane##p::dg_items_of(slots##p, row, part, column);
    DG_PLANES(DG_FIND_ITEMS)
    dg_partial runs[RUNS] = {};
    DG_EACH_RUN(run) {
        dg_shift(runs);
        dg_with_run(items, run, [&](const dg_near* nodes, const dg_in*, bool tame) {
            runs[RUNS - 1] = dg_from_near(nodes[DG_RUN - 1], tame);
        });
    }
    dg_partial node = dg_sweep_up(runs, RUNS, 1), left_halves[6];
    DG_UNROLL for (int level = 0; 1 << level < WARP_PARTS; level++) {
        const dg_partial other = dg_swap_lanes(node, DG_WIDTH << level);
        const bool right = part >> level & 1;
        left_halves[level] = right ? other : node;
        node = dg_combine(left_halves[level], right ? node : other);
    }

    auto carried = [&](unsigned row, unsigned column) {
        if (!carry || row >= window.rows || column >= window.columns) return dg_identity();
        return carry[(first_row + row) * inner + first_column + column];
    };
    dg_partial before, after;
    if (WARPS > 1 || DG_CHAINED) {
        /* One thread takes each line from here. warp_nodes is (1 + WARPS, LINES), and starts with `before`. */
        dg_partial* const mine = warp_nodes + part / WARP_PARTS * LINES + row * DG_WIDTH + column;
        dg_partial* const line = warp_nodes + LINES + thread;
        if (part % WARP_PARTS == 0) mine[LINES] = node;
        __syncthreads();
        if (thread < LINES) {
            node = dg_sweep_up(line, WARPS, LINES);
            before = carried(thread / DG_WIDTH, column);
        }
#if DG_CHAINED
        const uint64_t number = (uint64_t)window.layer * strips + window.strip;
        const dg_chain chain = {board + DG_BOARD_HEAD + number * posts * DG_POST_STRIDE, window.tile, tiles};
        if (!dg_look_back(chain, thread, node, before, after)) return;
#else
        if (thread < LINES) after = dg_combine(before, node);
#endif
        if (thread < LINES) {
            warp_nodes[thread] = before;
            dg_sweep_down(line, WARPS, LINES, before, after);
        }
        __syncthreads();
        if (DG_PREFETCH && DG_WALKS && window.tile + 1 < tiles) { DG_STAGED(DG_FETCH) }
        before = mine[0];
        after = mine[LINES];
    } else {
        before = carried(row, column);
        after = dg_combine(before, node);
        /* Keeps the compiler from holding every element in a register. */
        asm volatile("" ::: "memory");
    }

    DG_UNROLL for (int level = 5; level >= 0; level--) {
        if (1 << level < WARP_PARTS) {
            const dg_partial middle = dg_combine(before, left_halves[level]);
            const bool right = part >> level & 1;
            before = right ? middle : before;
            after = right ? after : middle;
        }
    }
    dg_sweep_down(runs, RUNS, 1, before, after);
    if (DG_TOTALS) {
        const unsigned count = window.count - part * DG_ITEMS;
        if (count - 1 >= DG_ITEMS || row >= window.rows || column >= window.columns) return;
        DG_UNROLL for (int run = 0; run < RUNS; run++) before = run < count / DG_RUN ? runs[run] : before;
        if (count % DG_RUN) dg_with_run(items, count / DG_RUN, [&](const dg_near* nodes, const dg_in*, bool tame) {
            const unsigned rest = count % DG_RUN;
            DG_UNROLL for (unsigned size = DG_RUN / 2; size; size /= 2) {
                DG_UNROLL for (unsigned end = size; end < DG_RUN; end += 2 * size) {
                    if (rest / size * size == end) before = dg_combine(before, dg_from_near(nodes[end - 1], tame));
                }
            }
        });
        ((dg_partial*)out0)[(first_row + row) * inner + first_column + column] = before;
        return;
    }
    DG_EACH_RUN(run) {
        dg_with_run(items, run, [&](const dg_near* nodes, const dg_in* elements, bool tame) {
            dg_near prefixes[DG_RUN + 1];
            prefixes[0] = dg_to_near(before);
            prefixes[DG_RUN] = dg_to_near(runs[0]);
            DG_UNROLL for (int i = 1; i < DG_RUN; i++) prefixes[i] = dg_near_combine(prefixes[i & (i - 1)], nodes[i - 1], tame);
#define DG_BEGIN_RUN(k, Type) dg_plane##k::dg_results results##k = {items.in_plane##k, run};
            DG_OUTPUTS(DG_BEGIN_RUN)
            DG_UNROLL for (int i = 0; i < DG_RUN; i++) {
                const dg_out result = DG_RESULT(dg_near_result(prefixes[i + !DG_EXCLUSIVE], DG_EXCLUSIVE), prefixes[i], elements[i]);
#define DG_GIVE(k, Type) results##k.put(i, DG_OF(result, k));
                DG_OUTPUTS(DG_GIVE)
            }
        });
        before = runs[0];
        dg_shift(runs);
    }
    __syncthreads();
#define DG_STORE(k, Type) dg_plane##k::dg_store_tile(out##k, slots##k, window);
    DG_OUTPUTS(DG_STORE)
}

#define DG_PASS_INPUT(k, Type) x##k, row_stride##k, position_stride##k, column_stride##k,
#define DG_PASS_OUTPUT(k, Type) out##k,
extern "C" __global__ void __launch_bounds__(DG_THREADS, DG_BLOCKS) dg_tile(DG_PARAMETERS) {
    unsigned block = DG_WALKS ? blockIdx.x / strips * strips * tiles + blockIdx.x % strips : dg_block_number(board);
    for (unsigned left = DG_WALKS ? tiles : 1; left--; block += strips) {
        dg_scan_tile(block, DG_INPUTS(DG_PASS_INPUT) DG_OUTPUTS(DG_PASS_OUTPUT) carry, board, outer, length, inner, pitch,
                     tiles, strips, posts);
        if (left) __syncthreads();
    }
}
