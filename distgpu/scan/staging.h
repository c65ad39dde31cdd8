/* Part of tile.cu: moving a tile between global memory, where neighbouring threads take neighbouring elements,
 * and shared memory, where each thread finds its own run. The tile keeps the order that it has in memory. */

template <class T, unsigned N> struct alignas(N > 1 ? N * sizeof(T) : alignof(T)) dg_vector { T at[N]; };

DG_FN unsigned dg_at_most(int64_t count, unsigned most) { return count < most ? (unsigned)count : most; }

/* The part of a tile that lies in the array. A reverse scan's last tile sticks out at the low end. */
struct dg_window {
    int64_t origin, start, pitch, inner;
    unsigned across, layer, tile, strip, rows, count, columns;

    __device__ int64_t first_row() const { return (int64_t)layer * ROWS; }
    __device__ int64_t first_column() const { return (int64_t)strip * DG_WIDTH; }
    __device__ bool full() const { return rows == ROWS && count == DG_SPAN && columns == DG_WIDTH; }
    __device__ bool holds(unsigned element) const {
        const unsigned position = element / DG_WIDTH % DG_SPAN;
        return (ROWS == 1 || element / (DG_WIDTH * DG_SPAN) < rows) &&
               (DG_REVERSE ? DG_SPAN - 1 - position : position) < count &&
               (DG_WIDTH == 1 || element % DG_WIDTH < columns);
    }
    __device__ int64_t offset(unsigned element) const {
        const int64_t row = ROWS == 1 ? 0 : element / (DG_WIDTH * DG_SPAN);
        return row * pitch + (int64_t)(element / DG_WIDTH % DG_SPAN) * inner + element % DG_WIDTH * across;
    }
    /* Whether each vector is aligned, and lies wholly inside or outside. */
    template <unsigned VECTOR, class T> __device__ bool in_vectors(const T* array) const {
        const bool whole = DG_WIDTH < VECTOR ? inner == DG_WIDTH && count * DG_WIDTH % VECTOR == 0 : inner % VECTOR == 0;
        return whole && (ROWS == 1 || pitch % VECTOR == 0) && (uint64_t)(array + origin) % (VECTOR * sizeof(T)) == 0;
    }
};

/* The same part of an input that is broadcast over the rows or the columns. */
DG_FN dg_window dg_broadcast(dg_window window, dg_strides strides) {
    window.pitch = strides.row, window.inner = strides.position, window.across = strides.column;
    window.origin = window.first_row() * strides.row + window.start * strides.position + window.first_column() * strides.column;
    return window;
}

/* Results are not read again, so they should be the first to leave the cache. */
template <class T> DG_FN void dg_stream(T* place, T value) {
#ifdef __CUDA_ARCH__
    if constexpr (sizeof(T) == sizeof(uint4) && alignof(T) == sizeof(uint4)) {
        return __stcs((uint4*)place, *(const uint4*)&value);
    }
#endif
    *place = value;
}

/* A plane of shared memory holds the tile of one input, and then that of one output. Within it, dg_in and dg_out are
 * the elements of those two. */
template <class dg_in, class dg_out> struct dg_plane {

/* A result replaces its own input. */
union dg_slot { dg_in in; dg_out out; DG_LEAST_SLOT least; };
static constexpr unsigned VECTOR = 16 / sizeof(dg_slot);
typedef dg_vector<dg_slot, VECTOR> dg_slots;

/* A row of padding after each thread's items, or a vector if the tile has one column, puts the threads of a
 * warp in different banks. */
static constexpr unsigned PADDING = DG_WIDTH == 1 && DG_ITEMS > VECTOR ? VECTOR : DG_WIDTH;
static constexpr unsigned SLOT_VECTORS = DG_THREADS * (DG_ITEMS + PADDING / DG_WIDTH) / VECTOR;
DG_FN unsigned dg_slot_of(unsigned element) { return element + element / (DG_ITEMS * DG_WIDTH) * PADDING; }

#define DG_ITEM(i) ((DG_REVERSE ? DG_ITEMS - 1 - (i) : (i)) * DG_WIDTH)
DG_FN dg_slot* dg_items_of(dg_slots* slots, unsigned row, unsigned part, unsigned column) {
    const unsigned run = row * PARTS + (DG_REVERSE ? PARTS - 1 - part : part);
    return (dg_slot*)slots + run * (DG_ITEMS * DG_WIDTH + PADDING) + column;
}

/* A thread whose slots are narrow and lie side by side reads them in words, and writes a run of them at once. */
static constexpr unsigned PER_WORD = DG_WIDTH == 1 && sizeof(dg_slot) < 4 ? 4 / sizeof(dg_slot) : 1;
DG_FN dg_in dg_item(const dg_slot* items, unsigned i) {
    if constexpr (PER_WORD == 1) return items[DG_ITEM(i)].in;
    const uint32_t word = ((const uint32_t*)items)[DG_ITEM(i) / PER_WORD] >> DG_ITEM(i) % PER_WORD * (32 / PER_WORD);
    dg_in item;
    memcpy(&item, &word, sizeof item < 4 ? sizeof item : 4);
    return item;
}
struct dg_results {
    dg_slot* items;
    int run;
    dg_vector<dg_slot, PER_WORD == 1 ? 1 : DG_RUN> held;

    __device__ void put(int i, dg_out result) {
        if constexpr (PER_WORD == 1) {
            items[DG_ITEM(run * DG_RUN + i)].out = result;
        } else {
            held.at[DG_REVERSE ? DG_RUN - 1 - i : i].out = result;
            if (i == DG_RUN - 1) ((decltype(held)*)items)[DG_REVERSE ? RUNS - 1 - run : run] = held;
        }
    }
};

/* Element numbers are a thread's share plus a round's, in separate bits. So are their offsets and slots, and
 * the round's share is the same for all threads. */
template <unsigned N, bool FULL, bool REREAD> DG_FN void dg_load(dg_slots* slots, const dg_in* x, const dg_window& window) {
    constexpr unsigned ROUNDS = DG_ITEMS / N, BATCH = N > 1 || ROUNDS < 16 ? ROUNDS : 16;
    const unsigned mine = threadIdx.x % DG_THREADS * N;
    x += window.origin + window.offset(mine);
#if __CUDA_ARCH__ >= 800
    /* A copy that passes no register lets more blocks be resident. It also passes by the first-level cache, so for what
     * every block reads, they would all queue for a few lines of the second. */
    if constexpr (!REREAD && sizeof(dg_in) == sizeof(dg_slot) && PADDING % N == 0 && N == VECTOR) {
        DG_UNROLL for (unsigned round = 0; round < DG_THREADS * DG_ITEMS; round += DG_THREADS * N) {
            dg_slot* const slot = (dg_slot*)slots + dg_slot_of(mine) + dg_slot_of(round);
            if (FULL || window.holds(mine + round)) {
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"((unsigned)__cvta_generic_to_shared(slot)),
                             "l"(x + window.offset(round)) : "memory");
            } else {
                *(dg_slots*)slot = dg_slots();
            }
        }
    } else
#endif
    DG_UNROLL for (unsigned batch = 0; batch < ROUNDS; batch += BATCH) {
        dg_vector<dg_in, N> loaded[BATCH];
        DG_UNROLL for (unsigned i = 0; i < BATCH; i++) {
            const unsigned round = (batch + i) * DG_THREADS * N;
            loaded[i] = dg_vector<dg_in, N>();
            if (FULL || window.holds(mine + round)) loaded[i] = *(const dg_vector<dg_in, N>*)(x + window.offset(round));
        }
        DG_UNROLL for (unsigned i = 0; i < BATCH; i++) {
            dg_slot* const slot = (dg_slot*)slots + dg_slot_of(mine) + dg_slot_of((batch + i) * DG_THREADS * N);
            dg_vector<dg_slot, N> staged;
            DG_UNROLL for (unsigned j = 0; j < N; j++) staged.at[j].in = loaded[i].at[j];
            if (PADDING % N == 0) *(dg_vector<dg_slot, N>*)slot = staged;
            else DG_UNROLL for (unsigned j = 0; j < N; j++) slot[j] = staged.at[j];
        }
    }
}

template <unsigned N, bool FULL> DG_FN void dg_store(dg_out* out, const dg_slots* slots, const dg_window& window) {
    const unsigned mine = threadIdx.x % DG_THREADS * N;
    out += window.origin + window.offset(mine);
    DG_UNROLL for (unsigned round = 0; round < DG_THREADS * DG_ITEMS; round += DG_THREADS * N) {
        const dg_slot* const slot = (const dg_slot*)slots + dg_slot_of(mine) + dg_slot_of(round);
        dg_vector<dg_slot, N> staged;
        if (PADDING % N == 0) staged = *(const dg_vector<dg_slot, N>*)slot;
        else DG_UNROLL for (unsigned j = 0; j < N; j++) staged.at[j] = slot[j];
        dg_vector<dg_out, N> results;
        DG_UNROLL for (unsigned j = 0; j < N; j++) results.at[j] = staged.at[j].out;
        if (FULL || window.holds(mine + round)) dg_stream((dg_vector<dg_out, N>*)(out + window.offset(round)), results);
    }
}

template <bool REREAD> DG_FN void dg_load_tile(dg_slots* slots, const dg_in* x, const dg_window& window) {
    if (!window.in_vectors<VECTOR>(x)) dg_load<1, false, REREAD>(slots, x, window);
    else if (window.full()) dg_load<VECTOR, true, REREAD>(slots, x, window);
    else dg_load<VECTOR, false, REREAD>(slots, x, window);
}

DG_FN void dg_store_tile(dg_out* out, const dg_slots* slots, const dg_window& window) {
    if (!window.in_vectors<VECTOR>(out)) dg_store<1, false>(out, slots, window);
    else if (window.full()) dg_store<VECTOR, true>(out, slots, window);
    else dg_store<VECTOR, false>(out, slots, window);
}

/* Bring a later block's tile into the second-level cache, so that memory is busy while this block waits. */
DG_FN void dg_prefetch_tile(const dg_in* x, const dg_window& window) {
#ifdef __CUDA_ARCH__
    constexpr unsigned STEP = 64 / sizeof(dg_in);
    DG_UNROLL for (unsigned round = 0; round < DG_THREADS * DG_ITEMS; round += DG_THREADS * STEP) {
        const unsigned element = round + threadIdx.x % DG_THREADS * STEP;
        if (element < DG_THREADS * DG_ITEMS && window.holds(element)) {
            asm volatile("prefetch.global.L2 [%0];" ::"l"(x + window.origin + window.offset(element)));
        }
    }
#endif
}
};

/* For the copies that dg_load has begun. Those of all inputs are in flight together. */
DG_FN void dg_await_tiles() {
#if __CUDA_ARCH__ >= 800
    asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}
