/* Copy or add many strided boxes in one launch. The table comes from _boxes.py.
 *
 * It starts with two numbers for each tile: where its box is described, and its first word in that box.
 * A box is the header below, its lengths (the fastest axis first, at least two), and views of the target
 * and of each source. A view is an array's number, an offset in bytes, and strides in words. */
#include "kernel/portable.h"
#include "kernel/numbers.h"

enum { DG_ACTION, DG_COUNT, DG_AXES, DG_SOURCES, DG_LENGTHS };
enum { DG_WHICH, DG_OFFSET, DG_STRIDES };
enum {
    DG_COPY_1, DG_COPY_2, DG_COPY_4, DG_COPY_8, DG_ADD_1, DG_ADD_2, DG_ADD_4, DG_ADD_8,
    DG_ADD_BOOL, DG_ADD_FLOAT16, DG_ADD_BFLOAT16, DG_ADD_FLOAT32, DG_ADD_FLOAT64
};

/* DG_EACH_ARRAY(X) is X(0) X(1) ..., DG_ARRAYS of them. */
#define DG_PARAMETER(n) , uint64_t array##n
#define DG_ADDRESS(n) array##n,

/* Compared one by one, since a GPU keeps an array in registers only if its indices are constants. */
DG_FN uint64_t dg_view_start(const uint64_t* arrays, const int64_t* view) {
#if DG_HOST
    const uint64_t start = arrays[view[DG_WHICH]];
#else
    uint64_t start = 0;
    for (int32_t n = 0; n < DG_ARRAYS; n++) start = view[DG_WHICH] == n ? arrays[n] : start;
#endif
    return start + view[DG_OFFSET];
}

#if DG_HOST
/* With strides that it knows to be 1, the compiler makes vector loads. */
#define DG_ROW(result)                                                    \
    if (to_step == 1 && from_step == 1 && columns >= 8) {                 \
        _Pragma("omp simd") for (int64_t c = 0; c < columns; c++) to[c] = result(to[c], from[c]); \
    } else                                                                \
        DG_STRIDED_ROW(result)
#else
#define DG_ROW DG_STRIDED_ROW
#endif
#define DG_STRIDED_ROW(result) \
    for (int64_t c = 0; c < columns; c++) to[c * to_step] = result(to[c * to_step], from[c * from_step]);

#define DG_CASE(action, T, result)                                                  \
    case action: {                                                                  \
        T* to = DG_POINTER(T, dg_view_start(arrays, target)) + words.to;            \
        const T* from = DG_POINTER(T, dg_view_start(arrays, source)) + words.from;  \
        for (int64_t r = 0; r < rows; r++, to += to_row, from += from_row) {        \
            DG_ROW(result)                                                          \
        }                                                                           \
        break;                                                                      \
    }

#define DG_SECOND(a, b) (b)
#define DG_SUM(a, b) ((a) + (b))
#define DG_EITHER(a, b) ((a) | (b))
#define DG_SUM_FLOAT16(a, b) dg_to_float16(dg_from_float16(a) + dg_from_float16(b))
#define DG_SUM_BFLOAT16(a, b) dg_to_bfloat16(dg_from_bfloat16(a) + dg_from_bfloat16(b))
#define DG_SUM_FLOAT32(a, b) dg_canonicalf((a) + (b))
#define DG_SUM_FLOAT64(a, b) dg_canonical((a) + (b))

/* How many words into the target's view, and into a source's, the box's word `first` lies. */
typedef struct { int64_t to, from; } dg_words;
DG_FN dg_words dg_words_at(const int64_t* box, const int64_t* target, const int64_t* source, int64_t first) {
    dg_words words = {0, 0};
    for (int32_t axis = 0; first; axis++) {
        const int64_t length = box[DG_LENGTHS + axis], index = first % length;
        first /= length;
        words.to += index * target[DG_STRIDES + axis];
        words.from += index * source[DG_STRIDES + axis];
    }
    return words;
}

/* `rows` x `columns` words along the box's two fastest axes, from word `first` on. Sources are taken in order. */
DG_FN void dg_box_patch(const int64_t* box, const uint64_t* arrays, int64_t first, int64_t rows, int64_t columns) {
    const int32_t axes = (int32_t)box[DG_AXES], sources = (int32_t)box[DG_SOURCES];
    const int64_t* target = box + DG_LENGTHS + axes;
    for (int32_t term = 1; term <= sources; term++) {
        const int64_t* source = target + term * (DG_STRIDES + axes);
        const dg_words words = dg_words_at(box, target, source, first);
        const int64_t to_step = target[DG_STRIDES], to_row = target[DG_STRIDES + 1];
        const int64_t from_step = source[DG_STRIDES], from_row = source[DG_STRIDES + 1];
        switch (box[DG_ACTION]) {
            DG_CASE(DG_COPY_1, uint8_t, DG_SECOND)
            DG_CASE(DG_COPY_2, uint16_t, DG_SECOND)
            DG_CASE(DG_COPY_4, uint32_t, DG_SECOND)
            DG_CASE(DG_COPY_8, uint64_t, DG_SECOND)
#if DG_ADDS
            DG_CASE(DG_ADD_1, uint8_t, DG_SUM)
            DG_CASE(DG_ADD_2, uint16_t, DG_SUM)
            DG_CASE(DG_ADD_4, uint32_t, DG_SUM)
            DG_CASE(DG_ADD_8, uint64_t, DG_SUM)
            DG_CASE(DG_ADD_BOOL, uint8_t, DG_EITHER)
            DG_CASE(DG_ADD_FLOAT16, dg_float16, DG_SUM_FLOAT16)
            DG_CASE(DG_ADD_BFLOAT16, dg_bfloat16, DG_SUM_BFLOAT16)
            DG_CASE(DG_ADD_FLOAT32, float, DG_SUM_FLOAT32)
            DG_CASE(DG_ADD_FLOAT64, double, DG_SUM_FLOAT64)
#endif
        }
    }
}

#if DG_HOST
/* The host walks a tile in patches of whole rows, so that few indices need a division. */
static __attribute__((noinline)) void dg_box_tile(const int64_t* table, const uint64_t* arrays, int64_t tile, int32_t thread) {
    const int64_t* box = table + table[2 * tile];
    const int64_t width = box[DG_LENGTHS], height = box[DG_LENGTHS + 1];
    int64_t word = table[2 * tile + 1];
    const int64_t end = word + DG_TILE < box[DG_COUNT] ? word + DG_TILE : box[DG_COUNT];
    while (word < end) {
        int64_t rows = 1, columns = width - word % width;
        if (columns > end - word) columns = end - word;
        if (columns == width) {
            rows = height - word / width % height;
            if (rows > (end - word) / width) rows = (end - word) / width;
        }
        dg_box_patch(box, arrays, word, rows, columns);
        word += rows * columns;
    }
}
#else
/* A thread takes one word of the tile. */
DG_FN void dg_box_tile(const int64_t* table, const uint64_t* arrays, int64_t tile, int32_t thread) {
    const int64_t* box = table + table[2 * tile];
    const int64_t word = table[2 * tile + 1] + thread;
    if (word < box[DG_COUNT]) dg_box_patch(box, arrays, word, 1, 1);
}
#endif
