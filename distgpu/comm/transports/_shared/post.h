/* A post box: lasting memory into which a rank's neighbours write with kernels of their own.
 *
 * It has two halves, which take turns as the slots of lane.h do. A kernel calls dg_open_post, and then as its
 * phases say fills the neighbours' boxes, signals and waits. After that it may empty its own. */
#ifndef DG_SHARED_POST_H
#define DG_SHARED_POST_H
#include "flags.h"

enum { DG_FILL = 1, DG_SIGNAL = 2, DG_WAIT = 4 };

/* A box starts with the ranks' flags. EMPTIED has a word for each group of a kernel that may be resumed. */
enum { DG_DELIVERIES = DG_RANKS, DG_GROUPS_DONE, DG_BROKEN, DG_EMPTIED = DG_RANKS + 16 };

/* `place` is the box's first word in every rank's block. `neighbours` has this rank's own bit too. */
#define DG_POST_PARAMETERS DG_WAIT_PARAMETERS, int64_t place, int64_t half, uint32_t neighbours, int32_t phases, int32_t groups

typedef struct {
    uint64_t* words;
    uint64_t count, shift; /* This delivery's number, and where its half starts. */
    bool broken;
} dg_post;

DG_FN dg_post dg_open_post(uint64_t* block, int64_t place, int64_t half, int32_t phases, int32_t resume) {
    uint64_t* words = block + place;
    const uint64_t count = words[DG_DELIVERIES] + ((phases & DG_FILL) && !resume);
    const dg_post post = {words, count, (count & 1) * half, words[DG_BROKEN] != 0};
    return post;
}

DG_FN bool dg_is_last(uint64_t* done, int32_t groups) {
#if DG_GPU
    __threadfence();
    const bool last = atomicAdd(done, (uint64_t)1) + 1 == groups;
#else
    const bool last = __atomic_add_fetch(done, 1, __ATOMIC_ACQ_REL) == groups;
#endif
    if (last) *done = 0;
    return last;
}

/* The last group to get here signals for all. Its one fence takes in the others' writes, and hands them on. */
DG_FN void dg_signal_post(const dg_post* post, const uint64_t* block, const uint64_t* blocks, int32_t rank, int32_t size,
                          uint32_t neighbours, int32_t groups) {
    DG_SYNC();
    if (DG_THREAD || (groups > 1 && !dg_is_last(post->words + DG_GROUPS_DONE, groups))) return;
    post->words[DG_DELIVERIES] = post->count;
    dg_fence();
    for (int32_t p = 0; p < size; p++) {
        uint64_t* flag = (uint64_t*)blocks[p] + (post->words - block) + rank;
        if (neighbours >> p & 1) dg_publish(flag, post->broken ? DG_GIVEN_UP : post->count);
    }
}

/* Whether this group may now empty its part of the box. */
DG_FN bool dg_wait_post(const dg_post* post, DG_WAIT_PARAMETERS, uint32_t neighbours, int32_t group, int32_t* missing) {
    uint64_t* emptied = post->words + DG_EMPTIED + group;
    if (resume && *emptied == post->count) return false;
    if (DG_THREAD == 0) *missing = 0;
    DG_SYNC();
    DG_EACH_RANK(p, size) {
        const int32_t outcome = neighbours >> p & 1 ? dg_await(post->words + p, post->count, p, status, awaited, patience) : DG_ARRIVED;
        if (outcome == DG_NEVER) post->words[DG_BROKEN] = 1;
        if (outcome != DG_ARRIVED) *missing = 1;
    }
    DG_SYNC();
    if (DG_THREAD == 0 && patience >= 0 && !*missing) *emptied = post->count;
    return !*missing;
}

#endif
