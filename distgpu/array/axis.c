/* The host's reduction along an axis (see axis.h). The totals of up to DG_TILE lines lie side by side, in the rows of a
 * stack. Each piece of the lines adds a row, and two rows that stand for equally many terms become one. */
#define DG_PITCH (DG_TILE + 16)
#define DG_PLANE (DG_DEPTH * DG_PITCH)
#include "axis.h"

#define DG_STACK (2 * DG_PITCH) /* Below it lies the heap. */

/* Vectors would gain these loops little, and double the compilation. */
#define DG_ONE_BY_ONE(i, count) _Pragma("omp simd safelen(1)") for (int64_t i = 0; i < (count); i++)

DG_LOOP void dg_fill(dg_planes* planes, int64_t to, const void* x, int64_t at, int64_t step, int64_t count, int32_t flags) {
    const dg_in* from = (const dg_in*)x + at;
    if (flags & DG_PARTIALS) {
        DG_ONE_BY_ONE(i, count) dg_put(planes, to + i, ((const dg_partial*)x)[at + i * step]);
    } else if (step == 1) {
        DG_EACH(i, count) dg_put(planes, to + i, dg_read(from[i]));
    } else {
        DG_ONE_BY_ONE(i, count) dg_put(planes, to + i, dg_read(from[i * step]));
    }
}

#define DG_TWO(at) dg_combine(dg_read(x[i + (at) * step]), dg_read(x[i + (at + 1) * step]))
#define DG_FOUR(at) dg_combine(DG_TWO(at), DG_TWO(at + 2))

/* Eight terms of each of `count` neighbouring lines. */
DG_LOOP void dg_across(dg_planes* planes, int64_t to, const dg_in* x, int64_t step, int64_t count) {
    DG_EACH(i, count) dg_put(planes, to + i, dg_combine(DG_FOUR(0), DG_FOUR(4)));
}

/* Up to DG_TILE terms of each of `count` lines, as many lines at a time as fit the heap. */
static void dg_along(dg_planes* planes, int64_t to, const void* x, int64_t at, int64_t step, int64_t terms,
                     int64_t line_step, int64_t count, int32_t flags) {
    int64_t leaves = 1, fit = DG_TILE;
    while (leaves < terms) leaves *= 2, fit /= 2;
    for (int64_t line = 0; line < count; line += fit) {
        const int64_t rows = dg_least(fit, count - line);
        for (int64_t row = 0; row < rows; row++) {
            dg_fill(planes, DG_TILE + row * leaves, x, at + (line + row) * line_step, step, terms, flags);
            DG_EACH(i, leaves - terms) dg_put(planes, DG_TILE + row * leaves + terms + i, dg_identity());
        }
        dg_heap_up(planes, rows, leaves);
        DG_ONE_BY_ONE(row, rows) dg_put(planes, to + line + row, dg_get(planes, fit + row));
    }
}

DG_LOOP void dg_merge(dg_planes* planes, int64_t to, int64_t count) {
    DG_EACH(i, count) dg_put(planes, to + i, dg_combine(dg_get(planes, to + i), dg_get(planes, to + DG_PITCH + i)));
}

DG_LOOP void dg_write(void* out, int64_t at, int64_t step, const dg_planes* planes, int64_t count, int32_t flags, int64_t divisor) {
    if (step == 1 && flags & DG_RESULT) {
        DG_EACH(i, count) ((dg_out*)out)[at + i] = dg_conclude(dg_get(planes, DG_STACK + i), divisor);
    } else {
        DG_ONE_BY_ONE(i, count) dg_deliver(out, at + i * step, dg_get(planes, DG_STACK + i), flags, divisor);
    }
}

void dg_axis(int64_t first, int64_t last, const void* x, void* out, const int64_t* axes, int32_t axis_count, int64_t lines,
             int64_t length, int64_t step, int64_t span, int32_t width, int32_t flags, int64_t divisor, int32_t along) {
    dg_planes planes;
    const int64_t strips = (lines + width - 1) / width;
    for (int64_t group = first; group < last; group++) {
        const int64_t chunk = group / strips, terms = dg_least(span, length - chunk * span);
        const int64_t start = group % strips * width, stop = dg_least(start + width, lines);
        for (int64_t line = start, count; line < stop; line += count) {
            const dg_place place = dg_locate(line, axes, axis_count);
            const bool neighbours = place.a_step == 1 && !(flags & DG_PARTIALS);
            int64_t top = DG_STACK;
            count = dg_least(place.run, stop - line);
            for (int64_t done = 0, size; done < terms; done += size, top += DG_PITCH) {
                const int64_t at = place.a + (chunk * span + done) * step;
                size = along ? DG_TILE : neighbours && terms - done >= 8 ? 8 : 1;
                if (along) dg_along(&planes, top, x, at, step, dg_least(size, terms - done), place.a_step, count, flags);
                else if (size == 8) dg_across(&planes, top, (const dg_in*)x + at, step, count);
                else dg_fill(&planes, top, x, at, place.a_step, count, flags);
                for (int64_t twin = size; done & twin; twin *= 2) dg_merge(&planes, top -= DG_PITCH, count);
            }
            while ((top -= DG_PITCH) > DG_STACK) dg_merge(&planes, top - DG_PITCH, count);
            dg_write(out, chunk * lines + place.b, place.b_step, &planes, count, flags, divisor);
        }
    }
}
