/* Gather rows of 4-byte words into dense fields that are aligned to 16 bytes, at nearly a plain copy's speed.
 * A group takes a tile of rows. It reads their indices once, and then walks each field's words in order. */
#include "rows/rows.h"

/* Word `at` of a tile, where `reciprocal` is 2^31 / words + 1. Exact while at * words < 2^31. */
DG_FN uint32_t dg_word(const uint32_t* source, const int64_t* rows, uint32_t words, uint32_t reciprocal,
                       uint32_t at) {
    const uint32_t row = __umulhi(2 * at, reciprocal);
    const int64_t from = rows[row];
    return from < 0 ? 0 : __ldg(source + (uint64_t)from * words + (at - row * words));
}

/* Full occupancy with one vector a thread is faster than fewer threads with more in flight. */
extern "C" __global__ void __launch_bounds__(DG_TILE, 8) dg_expand(DG_ROWS_PARAMETERS) {
    __shared__ int64_t rows[DG_TILE];
    const int64_t start = (int64_t)blockIdx.x * DG_TILE;
    const uint32_t length = count - start < DG_TILE ? (uint32_t)(count - start) : DG_TILE;
    if (threadIdx.x < length) rows[threadIdx.x] = DG_POINTER(const int64_t, source_index)[start + threadIdx.x];
    __syncthreads();
    _Pragma("unroll 1") for (int32_t f = 0; f < fields; f++) {
        const uint32_t words = DG_PICK(width, f) / 4, reciprocal = 0x80000000u / words + 1;
        const uint32_t vectors = length * words / 4, left = 4 * vectors + threadIdx.x;
        const uint32_t* source = DG_POINTER(const uint32_t, DG_PICK(source, f));
        uint32_t* target = DG_POINTER(uint32_t, DG_PICK(target, f)) + start * words;
        _Pragma("unroll 1") for (uint32_t vector = threadIdx.x; vector < vectors; vector += DG_TILE) {
            uint32_t values[4];
            _Pragma("unroll") for (uint32_t k = 0; k < 4; k++) {
                values[k] = dg_word(source, rows, words, reciprocal, 4 * vector + k);
            }
            ((uint4*)target)[vector] = make_uint4(values[0], values[1], values[2], values[3]);
        }
        if (left < length * words) target[left] = dg_word(source, rows, words, reciprocal, left);
    }
}
