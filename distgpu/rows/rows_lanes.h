/* The row copy on an accelerator. A set of lanes takes a batch of rows, and walks each field's words in
 * order across the ends of rows, so that narrow rows too keep every lane busy and their accesses merge. */

#include "rows/rows.h"

/* Loads that a lane has in flight before it stores. One at a time leaves the memory half idle. */
#define DG_DEPTH 4

#define DG_COPY_WORDS(name, T)                                                                           \
    DG_FN void name(dg_side target, dg_side source, uint32_t words, uint32_t rows, uint32_t lane,        \
                    uint32_t lanes) {                                                                    \
        const uint32_t row_step = lanes / words, word_step = lanes - row_step * words;                   \
        uint32_t row = lane / words, word = lane - row * words;                                          \
        while (row < rows) {                                                                             \
            T values[DG_DEPTH];                                                                          \
            uint64_t places[DG_DEPTH];                                                                   \
            bool wanted[DG_DEPTH];                                                                       \
            _Pragma("unroll") for (int32_t k = 0; k < DG_DEPTH; k++) {                                   \
                /* Past the end a lane reads the last row again, which is cheaper than a branch. */      \
                wanted[k] = row < rows;                                                                  \
                const uint32_t inside = wanted[k] ? row : rows - 1, offset = word * (uint32_t)sizeof(T); \
                const uint64_t from = dg_source_address(source, inside);                                 \
                places[k] = dg_row_address(target, inside) + offset;                                     \
                values[k] = from ? *DG_POINTER(const T, from + offset) : 0;                              \
                word += word_step;                                                                       \
                row += row_step + (word >= words);                                                       \
                word -= word >= words ? words : 0;                                                       \
            }                                                                                            \
            _Pragma("unroll") for (int32_t k = 0; k < DG_DEPTH; k++) {                                   \
                if (wanted[k]) *DG_POINTER(T, places[k]) = values[k];                                    \
            }                                                                                            \
        }                                                                                                \
    }
DG_COPY_WORDS(dg_copy_words8, uint64_t)
DG_COPY_WORDS(dg_copy_words4, uint32_t)
DG_COPY_WORDS(dg_copy_words2, uint16_t)
DG_COPY_WORDS(dg_copy_words1, uint8_t)

DG_FN void dg_copy_field(dg_side target, dg_side source, uint32_t width, int32_t rows, uint32_t lane,
                         uint32_t lanes) {
    const uint32_t odd = (uint32_t)(target.address | source.address) | target.stride | source.stride | width;
    if (odd % 8 == 0) dg_copy_words8(target, source, width / 8, rows, lane, lanes);
    else if (odd % 4 == 0) dg_copy_words4(target, source, width / 4, rows, lane, lanes);
    else if (odd % 2 == 0) dg_copy_words2(target, source, width / 2, rows, lane, lanes);
    else dg_copy_words1(target, source, width, rows, lane, lanes);
}

/* The body of a kernel with DG_ROWS_PARAMETERS. */
#define DG_COPY_ROWS(thread)                                                                 \
    const int64_t start = ((thread) >> lane_bits) * batch;                                   \
    if (start >= count) return;                                                              \
    const int32_t rows = count - start < batch ? (int32_t)(count - start) : batch;           \
    const uint32_t lanes = 1u << lane_bits, lane = (uint32_t)(thread) & (lanes - 1);         \
    _Pragma("unroll 1") for (int32_t f = 0; f < fields; f++) {                               \
        const uint32_t width = DG_PICK(width, f);                                            \
        const dg_side to = DG_SIDE(target, f, start, width);                                 \
        const dg_side from = DG_SIDE(source, f, start, width);                               \
        dg_copy_field(to, from, width, rows, lane, lanes);                                   \
    }
