/* What axis.c, axis.cl and axis.cu share. Each reduces `lines` lines of `length` terms, which lie `step` apart, in
 * chunks of `span` terms. A group takes one chunk of a strip of `width` lines. The entry point also takes:
 *
 *   x        the input
 *   out      a table of partials, with a row for each chunk and a column for each line; or the results
 *   axes     as in reduce.h, for the axes that are kept: `a` is a line's place in x, and `b` its column in out
 *   flags    as in reduce.h
 *   divisor  for dg_conclude
 *
 * Where `length` is a power of two and the operands keep their order, the association is that of tree.h. */
#include "reduce.h"

DG_FN int64_t dg_least(int64_t a, int64_t b) { return a < b ? a : b; }
