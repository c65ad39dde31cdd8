/* Rounding and signed decomposition of words, which stand for fractions of 2^64. */
#include "portable.h"

DG_FN uint64_t dg_round_to_bits(uint64_t x, int bits) { return (x + ((uint64_t)1 << (63 - bits))) >> (64 - bits); }

/* The state from which dg_next_digit takes digits: x rounded to `bits` bits, as a signed number. One half
 * stays positive, unless `balanced` is 1 and rounding went up to it. */
DG_FN int64_t dg_decompose(uint64_t x, int bits, uint64_t balanced) {
    const uint64_t rounded = dg_round_to_bits(x, bits), tie = balanced & (x >> (63 - bits));
    const uint64_t negative = (rounded + tie + ((uint64_t)1 << (bits - 1)) - 1) >> bits;
    return (int64_t)(rounded - (negative << bits));
}

/* The least significant digit that is left, in [-B/2, B/2]. */
DG_FN int64_t dg_next_digit(int64_t* state, int base_log) {
    const int64_t middle = (int64_t)1 << (base_log - 1);
    const int64_t digit = *state & (2 * middle - 1), rest = *state >> base_log;
    const int64_t carry = (digit + ((rest >> (base_log - 1)) & 1) + middle - 1) >> base_log;
    *state = rest + carry;
    return digit - (carry << base_log);
}
