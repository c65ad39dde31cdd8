/* A cell's bin. Cells and weights have their dtypes at run time, so that one kernel serves all pairs. */
#include "kernel/numbers.h"
#include "array/search.h"

/* A type is one of these, plus its width in bytes. */
enum { DG_UNSIGNED = 0, DG_SIGNED = 16, DG_FLOATING = 32, DG_BRAIN = 48 };

#define DG_CELL_AS(T) ((const T*)cells)[at]

/* Sign-extended, if it has a sign. */
DG_FN uint64_t dg_whole_number(const void* cells, int64_t at, int32_t type) {
    switch (type) {
        case DG_UNSIGNED + 1: return DG_CELL_AS(uint8_t);
        case DG_UNSIGNED + 2: return DG_CELL_AS(uint16_t);
        case DG_UNSIGNED + 4: return DG_CELL_AS(uint32_t);
        case DG_SIGNED + 1: return (int64_t)DG_CELL_AS(int8_t);
        case DG_SIGNED + 2: return (int64_t)DG_CELL_AS(int16_t);
        case DG_SIGNED + 4: return (int64_t)DG_CELL_AS(int32_t);
        default: return DG_CELL_AS(uint64_t);
    }
}

DG_FN double dg_real_number(const void* cells, int64_t at, int32_t type) {
    switch (type) {
        case DG_FLOATING + 8: return DG_CELL_AS(double);
        case DG_FLOATING + 4: return DG_CELL_AS(float);
        case DG_FLOATING + 2: return dg_from_float16(DG_CELL_AS(dg_float16));
        case DG_BRAIN + 2: return dg_from_bfloat16(DG_CELL_AS(dg_bfloat16));
        case DG_UNSIGNED + 8: return (double)DG_CELL_AS(uint64_t);
        default: return (double)(int64_t)dg_whole_number(cells, at, type);
    }
}

/* The bin among `bins` + 1 edges, or -1. The last bin holds its upper edge too.
 *
 * Integer cells count only from `least` to `least + span`. The edges are int64 in the order of the numbers: a
 * double's by dg_order64, or with `whole` the integers themselves, those of 64 unsigned bits less 2^63. With a
 * `scale` they are about evenly spaced from `first`, which saves the search. */
DG_FN int64_t dg_bin(const void* cells, int64_t at, int32_t type, uint64_t least, uint64_t span, bool whole,
                     const int64_t* edges, int64_t bins, double first, double scale) {
    int64_t key = 0;
    if (type < DG_FLOATING) {
        const uint64_t number = dg_whole_number(cells, at, type);
        if (number - least > span) return -1;
        key = (int64_t)(type == DG_UNSIGNED + 8 ? number ^ (uint64_t)1 << 63 : number);
    }
    const double x = dg_real_number(cells, at, type);
    if (!whole) key = dg_order64(x == 0 ? 0.0 : x, true);
    if (key < edges[0] || key > edges[bins]) return -1;
    const double guess = (x - first) * scale;
    const int64_t bin = guess > 0 ? (guess < bins ? (int64_t)guess : bins - 1) : 0;
    if (scale && edges[bin] <= key && key < edges[bin + 1]) return bin;
    return dg_interval(edges + 1, bins - 1, key);
}
