/* The boxes of a halo that go straight to the neighbours' memory, or have come from them, or both in one launch.
 * The first `posted` arrays are post boxes. */
#include "boxes.h"
#include "comm/transports/_shared/post.h"

#define DG_MAIL_PARAMETERS                                                                                  \
    DG_POST_PARAMETERS, const int64_t *packing, int64_t packed, const int64_t *unpacking, int64_t unpacked, \
        int32_t posted DG_EACH_ARRAY(DG_PARAMETER)
#define DG_SHIFTED(n) array##n + (n < posted ? post.shift : 0),

#if DG_GPU
#define DG_TILES_AT_ONCE (DG_THREADS / DG_TILE)

/* A thread's first copy. Finding it takes several loads in a row, which need not wait for any other kernel.
 * Its width is 0 if there is none, and -1 if it is no plain copy. */
typedef struct {
    uint64_t to, from;
    int32_t width;
    bool to_posted, from_posted;
} dg_copy;

DG_FN dg_copy dg_find_copy(const int64_t* table, int64_t tiles, const uint64_t* arrays, int32_t posted, int64_t tile) {
    dg_copy copy = {0, 0, 0, false, false};
    if (tile >= tiles) return copy;
    const int64_t *box = table + table[2 * tile], word = table[2 * tile + 1] + DG_THREAD % DG_TILE;
    if (word >= box[DG_COUNT]) return copy;
    const int64_t *target = box + DG_LENGTHS + box[DG_AXES], *source = target + DG_STRIDES + box[DG_AXES];
    const dg_words words = dg_words_at(box, target, source, word);
    copy.width = box[DG_ACTION] <= DG_COPY_8 ? 1 << box[DG_ACTION] : -1;
    copy.to = dg_view_start(arrays, target) + words.to * copy.width;
    copy.from = dg_view_start(arrays, source) + words.from * copy.width;
    copy.to_posted = target[DG_WHICH] < posted;
    copy.from_posted = source[DG_WHICH] < posted;
    return copy;
}

DG_FN void dg_mail_tiles(dg_copy copy, uint64_t shift, const int64_t* table, int64_t tiles, const uint64_t* arrays, int64_t tile) {
    const uint64_t to = copy.to + (copy.to_posted ? shift : 0), from = copy.from + (copy.from_posted ? shift : 0);
    const int64_t stride = (int64_t)gridDim.x * DG_TILES_AT_ONCE;
    if (copy.width == 8) *(uint64_t*)to = *(const uint64_t*)from;
    if (copy.width == 4) *(uint32_t*)to = *(const uint32_t*)from;
    if (copy.width == 2) *(uint16_t*)to = *(const uint16_t*)from;
    if (copy.width == 1) *(uint8_t*)to = *(const uint8_t*)from;
    for (tile += copy.width < 0 ? 0 : stride; tile < tiles; tile += stride) dg_box_tile(table, arrays, tile, DG_THREAD % DG_TILE);
}

extern "C" __global__ void __launch_bounds__(DG_THREADS, 2) dg_mail(DG_MAIL_PARAMETERS) {
    __shared__ uint64_t blocks[DG_RANKS];
    __shared__ int32_t missing;
    const int64_t tile = (int64_t)blockIdx.x * DG_TILES_AT_ONCE + DG_THREAD / DG_TILE;
    const uint64_t unshifted[] = {DG_EACH_ARRAY(DG_ADDRESS)};
    const dg_copy pack = dg_find_copy(packing, packed, unshifted, posted, tile);
    const dg_copy unpack = dg_find_copy(unpacking, unpacked, unshifted, posted, tile);
    DG_EACH_RANK(p, size) blocks[p] = block[p];
    DG_BEGIN_WAITING_KERNEL();
    const dg_post post = dg_open_post(block, place, half, phases, resume);
    const uint64_t arrays[] = {DG_EACH_ARRAY(DG_SHIFTED)};
    if (!resume && !post.broken) dg_mail_tiles(pack, post.shift, packing, packed, arrays, tile);
    if ((phases & DG_SIGNAL) && !resume) dg_signal_post(&post, block, blocks, rank, size, neighbours, groups);
    if ((phases & DG_WAIT) && !dg_wait_post(&post, DG_WAIT_ARGUMENTS, neighbours, blockIdx.x, &missing)) return;
    dg_mail_tiles(unpack, post.shift, unpacking, unpacked, arrays, tile);
}

#else
void dg_mail(int64_t first, int64_t last, DG_MAIL_PARAMETERS) {
    for (int32_t group = first, missing; group < last; group++) {
        const dg_post post = dg_open_post(block, place, half, phases, resume);
        const uint64_t arrays[] = {DG_EACH_ARRAY(DG_SHIFTED)};
        for (int64_t tile = group; !resume && !post.broken && tile < packed; tile += groups) dg_box_tile(packing, arrays, tile, 0);
        if ((phases & DG_SIGNAL) && !resume) dg_signal_post(&post, block, block, rank, size, neighbours, groups);
        if ((phases & DG_WAIT) && !dg_wait_post(&post, DG_WAIT_ARGUMENTS, neighbours, group, &missing)) continue;
        for (int64_t tile = group; tile < unpacked; tile += groups) dg_box_tile(unpacking, arrays, tile, 0);
    }
}
#endif
