/* Copying between strided boxes, each seen as a stream of under 2^31 bytes. _cells.py makes their descriptions.
 *
 * Byte p of the stream lies at `offset + p`, plus a jump for each row that is complete before it, another for each
 * plane, and so on. So an address takes no remainder, and each quotient is one multiplication. */
#ifndef DG_CELLS_H
#define DG_CELLS_H
#include "kernel/portable.h"

typedef struct { int64_t factor, shift, bytes; } dg_jump;

/* `run` bytes lie together. `bits` is the bitwise or of that and the strides. */
typedef struct {
    int64_t offset, nbytes, run, bits;
    dg_jump jumps[DG_JUMPS];
} dg_cells;

DG_FN int64_t dg_place(const dg_cells* cells, uint32_t at) {
    int64_t place = at;
    _Pragma("unroll") for (int32_t n = 0; n < DG_JUMPS; n++) {
        const uint32_t passed = (uint32_t)((uint64_t)at * (uint32_t)cells->jumps[n].factor >> (uint32_t)cells->jumps[n].shift);
        place += passed * cells->jumps[n].bytes;
    }
    return place;
}

/* Which side is touched only once, and so should not push the other out of the cache. */
enum { DG_NEITHER_ONCE, DG_SOURCE_ONCE, DG_TARGET_ONCE };

#ifdef __CUDA_ARCH__
typedef uint4 dg_widest;
#define DG_LOAD_ONCE __ldcs
#define DG_STORE_ONCE __stcs
#else
typedef struct __attribute__((aligned(16))) { uint32_t at[4]; } dg_widest;
#define DG_LOAD_ONCE(from) (*(from))
#define DG_STORE_ONCE(to, word) (*(to) = (word))
#endif

/* A thread has AHEAD loads in flight, for as long as it has that many words left. */
#define DG_COPY_AHEAD(T, AHEAD)                                                                 \
    _Pragma("unroll 1") for (; at + (AHEAD - 1) * pitch < last; at += AHEAD * pitch) {          \
        T words[AHEAD];                                                                         \
        _Pragma("unroll") for (uint32_t k = 0; k < AHEAD; k++) {                                \
            const T* word = (const T*)(source + dg_place(&from, at + k * pitch));               \
            words[k] = once == DG_SOURCE_ONCE ? DG_LOAD_ONCE(word) : *word;                     \
        }                                                                                       \
        _Pragma("unroll") for (uint32_t k = 0; k < AHEAD; k++) {                                \
            T* word = (T*)(target + dg_place(&to, at + k * pitch));                             \
            if (once == DG_TARGET_ONCE) DG_STORE_ONCE(word, words[k]);                          \
            else *word = words[k];                                                              \
        }                                                                                       \
    }

#define DG_COPY_IF_ALIGNED(T, AHEAD)                     \
    if (bits % sizeof(T) == 0) {                         \
        const uint32_t pitch = DG_THREADS * sizeof(T);   \
        uint32_t at = first + thread * sizeof(T);        \
        DG_COPY_AHEAD(T, AHEAD)                          \
        DG_COPY_AHEAD(T, 1)                              \
        return;                                          \
    }

/* A group copies the bytes from `first` to `last`, in the widest words that fit. `first` is a multiple of 16, and
 * so is `last` unless the stream ends there. */
DG_FN void dg_copy_cells(uint32_t thread, char* target, const dg_cells to, const char* source, const dg_cells from,
                         uint32_t first, uint32_t last, int32_t once) {
    target += to.offset;
    source += from.offset;
#if DG_HOST
    /* Here one side is always a slot, which is a single run. */
    const uint32_t run = to.run < from.run ? to.run : from.run;
    if (run >= 32) {
        for (uint32_t at = first, end = (first / run + 1) * run; at < last; at = end, end += run) {
            __builtin_memcpy(target + dg_place(&to, at), source + dg_place(&from, at), (end < last ? end : last) - at);
        }
        return;
    }
#endif
    const uint32_t bits = (uint32_t)((uint64_t)target | (uint64_t)source | to.bits | from.bits);
    DG_COPY_IF_ALIGNED(dg_widest, 4)
    DG_COPY_IF_ALIGNED(uint64_t, 8)
    DG_COPY_IF_ALIGNED(uint32_t, 8)
    DG_COPY_IF_ALIGNED(uint16_t, 4)
    DG_COPY_IF_ALIGNED(uint8_t, 4)
}

#endif
