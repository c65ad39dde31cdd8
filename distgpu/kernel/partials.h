/* The kernel of _tree.py. It follows one recipe for each of `lines` lines, on four tables of partials that have
 * a row for each range and a column for each line. */
#include "operators.h"

#define DG_COPY (-1)
#define DG_EMIT (-2)
#define DG_ROW(operand)                                                                              \
    ((dg_partial*)((operand & 3) == 0 ? left : (operand & 3) == 1 ? right : (operand & 3) == 2 ? work : target) + \
     (operand >> 2) * lines)

/* Of several outputs, `divisor` says which one the target is. */
DG_FN void dg_emit(uint8_t* target, int64_t at, dg_partial value, int64_t divisor) {
#if !DG_SEVERAL
    ((dg_out*)target)[at] = dg_conclude(value, divisor);
#elif !DG_SEES_ELEMENT
#define DG_EMIT_ONE(k, Type) if (divisor == k) ((Type*)target)[at] = dg_result(value, false).at##k;
    DG_OUTPUTS(DG_EMIT_ONE)
#endif
}

/* An instruction is (to, a, b), each a row times four plus a table. With DG_EMIT for b, `to` counts elements
 * of the result from the start of the line, which lies at `origin`. */
DG_FN void dg_follow(const int64_t* recipe, int64_t count, int64_t line, int64_t lines, const uint8_t* left,
                     const uint8_t* right, uint8_t* work, uint8_t* target, int64_t origin, int64_t divisor) {
    for (; count--; recipe += 3) {
        const int64_t to = recipe[0], a = recipe[1], b = recipe[2];
        dg_partial value = DG_ROW(a)[line];
        if (b >= 0) value = dg_combine(value, DG_ROW(b)[line]);
        if (b == DG_EMIT) dg_emit(target, origin + to, value, divisor);
        else DG_ROW(to)[line] = value;
    }
}
