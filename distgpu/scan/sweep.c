/* The host's scan (see sweep.h). A group is `rows` outer rows of one chunk and of up to `width` columns.
 * Lines that lie far apart are vectorised along the line, a tile at a time; many neighbouring ones, across. */
#include "sweep.h"

#define DG_SOURCE(k, Type) const Type* at##k;
#define DG_TARGET(k, Type) Type* at##k;
typedef struct { DG_INPUTS(DG_SOURCE) } dg_sources;
typedef struct { DG_OUTPUTS(DG_TARGET) } dg_targets;

#define DG_TAKE(k, Type) DG_OF(element, k) = x.at##k[i];
#define DG_GIVE(k, Type) out.at##k[i] = DG_OF(element, k);
DG_FN dg_in dg_take(dg_sources x, int64_t i) { dg_in element; DG_INPUTS(DG_TAKE) return element; }
DG_FN void dg_give(dg_targets out, int64_t i, dg_out element) { DG_OUTPUTS(DG_GIVE) }

typedef struct {
    dg_sources x;
    dg_targets out;
    const dg_strides* strides;
    const dg_partial *carry, *bounds;
    int64_t inner, pitch, chunks, chunk;
    int64_t row, rows, column, columns;
    int64_t origin, step, length; /* of this chunk's lines, in elements and in the direction of the scan */
    int64_t first, direction;
    int32_t flags;
} dg_group;

DG_FN dg_partial dg_before(const dg_group* g, int64_t row, int64_t column) {
    return dg_before_chunk(g->carry, g->bounds, row, g->chunk, g->chunks, column, g->inner);
}

DG_FN int64_t dg_chunk_at(const dg_group* g, int64_t row, int64_t column) {
    return (row * g->chunks + g->chunk) * g->inner + column;
}

/* Where the inputs have element `index` of this chunk of a line. */
DG_FN dg_sources dg_sources_at(const dg_group* g, int64_t row, int64_t index, int64_t column) {
    const int64_t position = g->first + index * g->direction;
#define DG_SOURCE_AT(k, Type) \
    g->x.at##k + row * g->strides[k].row + position * g->strides[k].position + column * g->strides[k].column,
    return (dg_sources){DG_INPUTS(DG_SOURCE_AT)};
}
#define DG_STEP(k) (g->direction * g->strides[k].position)

DG_FN dg_targets dg_targets_at(const dg_group* g, int64_t row, int64_t index, int64_t column) {
#define DG_TARGET_AT(k, Type) g->out.at##k + row * g->pitch + g->origin + index * g->step + column,
    return (dg_targets){DG_OUTPUTS(DG_TARGET_AT)};
}

DG_FN int64_t dg_least(int64_t a, int64_t b) { return a < b ? a : b; }

DG_LOOP void dg_read_run(dg_planes* planes, int64_t at, dg_sources x, int64_t count) {
    DG_EACH(i, count) dg_put(planes, at + i, dg_read(dg_take(x, i)));
}

DG_LOOP void dg_write_run(dg_targets out, dg_sources x, const dg_planes* planes, int64_t at, int64_t count, bool exclusive) {
    DG_EACH(i, count) {
        const dg_partial prefix = dg_get(planes, at + i);
        dg_give(out, i, DG_RESULT(dg_result(prefix, exclusive), prefix, dg_take(x, i)));
    }
}

DG_LOOP void dg_combine_runs(dg_planes* planes, int64_t to, int64_t a, int64_t b, int64_t count) {
    DG_EACH(i, count) dg_put(planes, to + i, dg_combine(dg_get(planes, a + i), dg_get(planes, b + i)));
}

#include "along.h"
#include "across.h"
#include "serial.h"

/* Chunk totals are few, so they are scanned one by one, in place. */
DG_LOOP void dg_scan_partials(const dg_group* g, int64_t row, int64_t column) {
    dg_partial pending[64], *line = (dg_partial*)g->x.at0 + row * g->pitch + column;
    const dg_partial before = dg_before(g, row, column);
    for (int64_t i = 0; i < g->length; i++) {
        const dg_partial node = pending[dg_push(pending, i, line[i * g->inner])];
        const int64_t start = i & (i + 1);
        line[i * g->inner] = dg_combine_one(start ? line[(start - 1) * g->inner] : before, node);
    }
    if (g->flags & DG_TOTALS) ((dg_partial*)g->out.at0)[dg_chunk_at(g, row, column)] = line[(g->length - 1) * g->inner];
}

#define DG_INPUT(k, Type) const Type* x##k, DG_STRIDE_PARAMETERS(k)
#define DG_OUTPUT(k, Type) Type* out##k,
#define DG_X_OF(k, Type) x##k,
#define DG_OUT_OF(k, Type) out##k,
void dg_sweep(int64_t first, int64_t last, DG_INPUTS(DG_INPUT) DG_OUTPUTS(DG_OUTPUT) const dg_partial* carry,
              const dg_partial* bounds, int64_t outer, int64_t length, int64_t inner, int64_t pitch,
              int64_t rows, int64_t span, int64_t width, int32_t flags) {
#if DG_PARTIAL_SIZE > 32
    /* Under `ulimit -s unlimited` a thread's stack has only 2 MiB. */
    static _Thread_local
#endif
    dg_planes planes;
    const dg_strides strides[] = {DG_INPUTS(DG_STRIDES)};
    const int64_t chunks = (length + span - 1) / span, strips = (inner + width - 1) / width;
    for (int64_t group = first; group < last; group++) {
        dg_group g = {{DG_INPUTS(DG_X_OF)}, {DG_OUTPUTS(DG_OUT_OF)}, strides, carry, bounds,
                      inner, pitch, chunks, group / strips % chunks};
        g.row = group / strips / chunks * rows;
        g.rows = dg_least(rows, outer - g.row);
        g.column = group % strips * width;
        g.columns = dg_least(width, inner - g.column);
        g.first = flags & DG_REVERSE ? length - 1 - g.chunk * span : g.chunk * span;
        g.direction = flags & DG_REVERSE ? -1 : 1;
        g.origin = g.first * inner;
        g.step = g.direction * inner;
        g.length = dg_least(span, length - g.chunk * span);
        g.flags = flags;
        if (flags & DG_PARTIALS) {
            for (int64_t i = 0; i < g.rows * g.columns; i++) {
                dg_scan_partials(&g, g.row + i / g.columns, g.column + i % g.columns);
            }
        } else if (inner < DG_WIDE && DG_IS_SERIAL(length, flags)) {
            dg_scan_serially(&g);
        } else if (inner < DG_WIDE) {
            dg_scan_along(&g, &planes, span);
        } else {
            for (int64_t row = g.row; row < g.row + g.rows; row++) dg_scan_across(&g, &planes, row, span);
        }
    }
}
