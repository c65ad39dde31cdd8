/* Places along a Z-order curve. A sorted save must find the same ones: see _files/_morton.py. */

/* The low 21 bits, moved three places apart. */
DG_FN uint64_t dg_spread(uint64_t bits) {
    bits = (bits | bits << 32) & 0x001f00000000ffffu;
    bits = (bits | bits << 16) & 0x001f0000ff0000ffu;
    bits = (bits | bits << 8) & 0x100f00f00f00f00fu;
    bits = (bits | bits << 4) & 0x10c30c30c30c30c3u;
    return (bits | bits << 2) & 0x1249249249249249u;
}

/* The nearest of 2^21 levels from 0 to 1. NaN gives the lowest. */
DG_FN uint64_t dg_level(double fraction) {
    return (uint32_t)((fraction > 0.0 ? (fraction < 1.0 ? fraction : 1.0) : 0.0) * 2097151.0 + 0.5);
}

/* x's cell on a grid with `density` cells to a unit, counted from `first`, modulo `cells`. Both are powers
 * of two, so it is exact at any magnitude, and a denser grid divides the cells of a coarser one. */
DG_FN uint64_t dg_cell(double x, double density, double first, double cells) {
    const double cell = floor(x * density) - first;
    return (uint32_t)(cell - floor(cell / cells) * cells);
}
