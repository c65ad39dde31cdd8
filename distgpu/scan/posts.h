/* Part of tile.cu: a partial as DG_POST_WORDS words of the board. Each word has the bit DG_MARK set, so a post
 * needs no fence. With DG_PACKED, the mark takes a spare bit of a float32 partial, which then fits one word. */

#if DG_PACKED && DG_LOGADDEXP
/* The rest is never negative. */
#define DG_MARK ((uint64_t)1 << 63)
DG_FN void dg_pack(uint64_t* words, dg_partial p) {
    words[0] = DG_MARK | (uint64_t)dg_bits(p.rest) << 32 | dg_bits(p.peak);
}
DG_FN dg_partial dg_unpack(const uint64_t* words) {
    dg_partial p = {dg_from_bits((uint32_t)words[0]), dg_from_bits((uint32_t)((words[0] ^ DG_MARK) >> 32))};
    return p;
}

#elif DG_PACKED
/* The fraction's own exponent is 0, 127 or 255, so its bits 23 to 28 repeat bit 29. They make room for the mark
 * and for the lowest five of 37 bits of the partial's exponent. */
#define DG_MARK ((uint64_t)1 << 28)
#define DG_SPARE (63u << 23)
DG_FN void dg_pack(uint64_t* words, dg_partial p) {
    const uint64_t exponent = (uint64_t)p.exponent;
    words[0] = exponent >> 5 << 32 | DG_MARK | (exponent & 31) << 23 | (dg_bits(p.fraction) & ~DG_SPARE);
}
DG_FN dg_partial dg_unpack(const uint64_t* words) {
    const uint32_t low = (uint32_t)words[0];
    dg_partial p = {(int64_t)(int32_t)(words[0] >> 32) * 32 + (low >> 23 & 31),
                    dg_from_bits(low >> 29 & 1 ? low | DG_SPARE : low & ~DG_SPARE)};
    return p;
}

#else
/* Six bytes to a word. */
#define DG_MARK ((uint64_t)1 << 48)
DG_FN void dg_pack(uint64_t* words, dg_partial p) {
    uint16_t pieces[sizeof(dg_partial) / 2 + 5] = {};
    memcpy(pieces, &p, sizeof p);
    DG_UNROLL for (int i = 0; i < DG_POST_WORDS; i++) {
        words[i] = DG_MARK | (uint64_t)pieces[3 * i + 2] << 32 | (uint32_t)pieces[3 * i + 1] << 16 | pieces[3 * i];
    }
}
DG_FN dg_partial dg_unpack(const uint64_t* words) {
    uint16_t pieces[sizeof(dg_partial) / 2 + 5] = {};
    DG_UNROLL for (int i = 0; i < 3 * DG_POST_WORDS; i++) pieces[i] = (uint16_t)(words[i / 3] >> 16 * (i % 3));
    dg_partial p;
    memcpy(&p, pieces, sizeof p);
    return p;
}
#endif
