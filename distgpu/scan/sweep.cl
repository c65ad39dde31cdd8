/* The OpenCL scan (see sweep.h), which cannot count on one group to wait for another. A group takes a tile of
 * `rows` x `span` x `width` elements, all powers of two, and a work-item DG_ITEMS neighbours in one line. */
#include "sweep.h"

#define DG_INPUT(k, Type) uint64_t x##k, DG_STRIDE_PARAMETERS(k)
#define DG_OUTPUT(k, Type) uint64_t out##k,
#define DG_TAKE(k, Type) \
    DG_OF(element, k) = DG_POINTER(const Type, x##k)[row * row_stride##k + position * position_stride##k + column * column_stride##k];
#define DG_ELEMENT_AT(i)                                                                 \
    const int64_t position = flags & DG_REVERSE ? length - 1 - first - i : first + i;    \
    dg_in element;                                                                       \
    DG_INPUTS(DG_TAKE)
#define DG_GIVE(k, Type) DG_POINTER(Type, out##k)[origin + i * step] = DG_OF(result, k);

__kernel void dg_sweep(DG_INPUTS(DG_INPUT) DG_OUTPUTS(DG_OUTPUT) uint64_t carry, uint64_t bounds_address, int64_t outer,
                       int64_t length, int64_t inner, int64_t pitch, int64_t rows, int64_t span, int64_t width,
                       int32_t flags) {
    __local dg_partial nodes[DG_THREADS];
    const dg_partial* bounds = DG_POINTER(const dg_partial, bounds_address);
    const int64_t chunks = (length + span - 1) / span, strips = (inner + width - 1) / width;
    const int64_t group = get_group_id(0), chunk = group / strips % chunks;
    const int thread = get_local_id(0), parts = span / DG_ITEMS, columns = width;
    const int part = thread / columns & (parts - 1);
    const int64_t row = group / strips / chunks * rows + thread / (columns * parts);
    const int64_t column = group % strips * width + (thread & (columns - 1));
    const int64_t first = chunk * span + part * DG_ITEMS, step = flags & DG_REVERSE ? -inner : inner;
    const int64_t origin = row * pitch + (flags & DG_REVERSE ? length - 1 - first : first) * inner + column;
    const int64_t chunk_at = (row * chunks + chunk) * inner + column;
    const int count = row < outer && column < inner ? clamp(length - first, 0L, (int64_t)DG_ITEMS) : 0;

    dg_partial items[DG_ITEMS];
    for (int i = 0; i < DG_ITEMS; i++) {
        if (i >= count) items[i] = dg_identity();
        else if (flags & DG_PARTIALS) items[i] = DG_POINTER(const dg_partial, x0)[origin + i * step];
        else {
            DG_ELEMENT_AT(i)
            items[i] = dg_read(element);
        }
    }
    /* A right half that lies past the end is left out, since the identity serves only on the left. */
    for (int size = 1; size < DG_ITEMS; size *= 2) {
        for (int i = 2 * size - 1; i < DG_ITEMS; i += 2 * size) {
            items[i] = i + 1 - size < count ? dg_combine(items[i - size], items[i]) : items[i - size];
        }
    }
    nodes[thread] = items[DG_ITEMS - 1];
    for (int size = 1; size < parts; size *= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if ((part + 1) % (2 * size) == 0) {
            const dg_partial left = nodes[thread - size * columns];
            nodes[thread] = first - (size - 1) * DG_ITEMS < length ? dg_combine(left, nodes[thread]) : left;
        }
    }
    const bool ends_line = part == parts - 1, in_array = row < outer && column < inner;
    if (flags & DG_TOTALS) {
        if (ends_line && in_array) DG_POINTER(dg_partial, out0)[chunk_at] = nodes[thread];
        return;
    }

    dg_partial start = dg_identity();
    if (in_array) {
        start = dg_before_chunk(DG_POINTER(const dg_partial, carry), bounds, row, chunk, chunks, column, inner);
        if (ends_line) nodes[thread] = bounds ? bounds[chunk_at] : dg_combine(start, nodes[thread]);
    }
    for (int size = parts / 2; size; size /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if ((part + 1) % (2 * size) == size) {
            nodes[thread] = dg_combine(part < size ? start : nodes[thread - size * columns], nodes[thread]);
        }
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    const dg_partial before = part ? nodes[thread - columns] : start;
    items[DG_ITEMS - 1] = nodes[thread];
    for (int size = DG_ITEMS / 2; size; size /= 2) {
        for (int i = size - 1; i < DG_ITEMS - 1; i += 2 * size) {
            items[i] = dg_combine(i < size ? before : items[i - size], items[i]);
        }
    }
    for (int i = 0; i < count; i++) {
        const dg_partial prefix = !(flags & DG_EXCLUSIVE) ? items[i] : i ? items[i - 1] : before;
        if (flags & DG_PARTIALS) DG_POINTER(dg_partial, out0)[origin + i * step] = prefix;
        else {
            DG_ELEMENT_AT(i)
            const dg_out result = DG_RESULT(dg_result(prefix, flags & DG_EXCLUSIVE), prefix, element);
            DG_OUTPUTS(DG_GIVE)
        }
    }
}
