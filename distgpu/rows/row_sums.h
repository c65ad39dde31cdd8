/* Add arrivals to their rows, one after another in their order of arrival, so that the bits are fixed. */

#include "kernel/numbers.h"

/* DG_ELEMENT is what the arrays hold, DG_SUM what it is added in, and DG_WIDEN and DG_NARROW convert.
 * `order` lists the arrivals by row. The first of each row's run does the whole run, for one column. */
DG_FN void dg_add_run(int64_t at, int64_t count, const int64_t* order, const int64_t* rows, int64_t columns,
                      const DG_ELEMENT* arrivals, DG_ELEMENT* x) {
    const int64_t row = rows[order[at]];
    if (at > 0 && rows[order[at - 1]] == row) return;
    DG_SUM sum = DG_WIDEN(x[row * columns]);
    for (; at < count && rows[order[at]] == row; at++) sum += DG_WIDEN(arrivals[order[at] * columns]);
    x[row * columns] = DG_NARROW(sum);
}

/* All the arrivals, by one thread. */
DG_FN void dg_add_in_turn(int64_t count, const int64_t* rows, int64_t columns, const DG_ELEMENT* arrivals,
                          DG_ELEMENT* x) {
    for (int64_t at = 0; at < count; at++) {
        DG_ELEMENT* row = x + rows[at] * columns;
        for (int64_t column = 0; column < columns; column++) {
            const DG_SUM sum = DG_WIDEN(row[column]) + DG_WIDEN(arrivals[at * columns + column]);
            row[column] = DG_NARROW(sum);
        }
    }
}
