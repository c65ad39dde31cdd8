/* A lane: one group of a kernel, with flags and slots of its own in every rank's block.
 *
 * Two ranks take steps together. In each, both fill a slot in the other's block, signal, wait, and read their own.
 * Two slots take turns, and that needs no receipt: a rank that sees the signal of a step knows that the other has
 * read the step before. The counts lie in device memory, so a graph can replay the same launch. */
#ifndef DG_SHARED_LANE_H
#define DG_SHARED_LANE_H
#include "flags.h"

/* A block starts with the addresses of all ranks' blocks. Then come the lanes' words, and the slots. */
enum { DG_FLAGS = 0, DG_COUNTS = DG_RANKS, DG_POSITION = 2 * DG_RANKS, DG_LANE_WORDS = 2 * DG_RANKS + 16 };
#define DG_SLOTS_START 65536

#define DG_FINISHED (~(uint64_t)0)

typedef struct {
    uint64_t block[DG_RANKS], count[DG_RANKS];
    int32_t not_yet, never;
} dg_peers;

typedef struct {
    uint64_t *block, *status, *awaited, *words;
    int32_t rank, size, patience, number, slot_bytes;
    dg_peers* peers;
    uint64_t step; /* The first that is not finished. */
    bool signalled; /* Whether an earlier launch has got as far as that step's wait. */
    bool failed;
} dg_lane;

DG_FN dg_lane dg_open_lane(DG_WAIT_PARAMETERS, int32_t slot_bytes, int32_t number, dg_peers* peers) {
    uint64_t* words = block + DG_RANKS + number * DG_LANE_WORDS;
    dg_lane lane = {block, status, awaited, words, rank, size, patience, number, slot_bytes, peers, 0, resume != 0, false};
    DG_EACH_RANK(p, size) {
        peers->block[p] = block[p];
        peers->count[p] = words[DG_COUNTS + p];
    }
    if (DG_THREAD == 0) peers->not_yet = peers->never = 0;
    if (resume) lane.step = words[DG_POSITION];
    DG_SYNC();
    lane.failed = peers->count[rank] >= DG_GIVEN_UP;
    return lane;
}

DG_FN char* dg_slot(const dg_lane* lane, int32_t owner, int32_t writer, uint64_t count) {
    const int64_t number = (lane->number * lane->size + writer) * 2 + (int32_t)(count & 1);
    return (char*)lane->peers->block[owner] + DG_SLOTS_START + number * lane->slot_bytes;
}

/* Where the next step's bytes for a peer go, and where those of the last step from it lie. */
DG_FN char* dg_outbox(const dg_lane* lane, int32_t peer) { return dg_slot(lane, peer, lane->rank, lane->peers->count[peer]); }
DG_FN char* dg_inbox(const dg_lane* lane, int32_t peer) { return dg_slot(lane, lane->rank, peer, ~lane->peers->count[peer]); }

/* Whether this step's outboxes are still to be filled. */
DG_FN bool dg_sends(const dg_lane* lane) { return !lane->signalled && !lane->failed; }

DG_FN void dg_signal(const dg_lane* lane, int32_t peer, uint64_t count) {
    lane->words[DG_COUNTS + peer] = lane->peers->count[peer] = count;
    dg_release((uint64_t*)lane->peers->block[peer] + (lane->words - lane->block) + DG_FLAGS + lane->rank, count);
}

/* Signal the ranks in `mask`, and wait for them. Returns false if the kernel is to end, and be resumed. */
DG_FN bool dg_meet(dg_lane* lane, uint32_t mask) {
    dg_peers* peers = lane->peers;
    if (lane->failed) return true;
    DG_SYNC();
    DG_EACH_RANK(p, lane->size) {
        if ((mask >> p & 1) && !lane->signalled) dg_signal(lane, p, peers->count[p] + 1);
    }
    DG_EACH_RANK(p, lane->size) {
        if (!(mask >> p & 1)) continue;
        const int32_t outcome = dg_await(lane->words + DG_FLAGS + p, peers->count[p], p, lane->status, lane->awaited, lane->patience);
        if (outcome == DG_NOT_YET) peers->not_yet = 1;
        if (outcome == DG_NEVER) peers->never = 1;
    }
    DG_SYNC();
    lane->signalled = false;
    lane->failed = peers->never;
    /* From now on this lane writes to no rank, and none takes its next signal for the one that is missing. */
    if (lane->failed) DG_EACH_RANK(p, lane->size) dg_signal(lane, p, DG_GIVEN_UP);
    if (lane->failed || !peers->not_yet) return true;
    if (DG_THREAD == 0) lane->words[DG_POSITION] = lane->step;
    return false;
}

DG_FN void dg_close_lane(const dg_lane* lane) {
    if (DG_THREAD == 0 && lane->patience >= 0) lane->words[DG_POSITION] = DG_FINISHED;
}

/* What never arrived gets all its bits set, which makes a float a NaN. */
DG_FN void dg_spoil(void* target, int32_t nbytes) {
    for (int32_t at = DG_THREAD; at < nbytes; at += DG_THREADS) ((uint8_t*)target)[at] = 255;
}

/* The part of `length` that lies in the `span` from `start` on. */
DG_FN int32_t dg_within(int64_t length, int64_t start, int32_t span) {
    return length <= start ? 0 : length - start < span ? (int32_t)(length - start) : span;
}

/* Some of a group's threads. They take the jobs `first`, `first + step` and so on. */
typedef struct { int32_t first, step, thread, threads; } dg_team;

#if DG_GPU
/* Whole warps, as many for each of the `jobs`, so that all of those are under way at once. */
DG_FN dg_team dg_team_for(int32_t jobs) {
    const int32_t warps = DG_THREADS / DG_LANES, teams = jobs < warps ? jobs : warps, threads = warps / teams * DG_LANES;
    const dg_team team = {DG_THREAD / threads < teams ? DG_THREAD / threads : jobs, teams, DG_THREAD % threads, threads};
    return team;
}

struct alignas(16) dg_sixteen { uint32_t at[4]; };

/* Few groups have to fill a link, so each thread keeps several loads in flight. It moves its words from `at` on
 * for as long as it has AHEAD of them, and returns the next. A test of each would spill registers. */
template <class T, int AHEAD> DG_FN int32_t dg_move_words(int32_t at, int32_t pitch, void* target, const void* source, int32_t count) {
    _Pragma("unroll 1") for (; at + (AHEAD - 1) * pitch < count; at += AHEAD * pitch) {
        T words[AHEAD];
        _Pragma("unroll") for (int32_t k = 0; k < AHEAD; k++) words[k] = ((const T*)source)[at + k * pitch];
        _Pragma("unroll") for (int32_t k = 0; k < AHEAD; k++) ((T*)target)[at + k * pitch] = words[k];
    }
    return at;
}

DG_FN void dg_move(dg_team team, void* target, const void* source, int32_t nbytes) {
    const uint32_t either = (uint32_t)(uint64_t)target | (uint32_t)(uint64_t)source;
    int32_t at = team.thread, done = 0;
    if (either % 16 == 0 && (nbytes % 16 == 0 || nbytes > 4 * team.threads)) {
        if (team.threads == DG_THREADS) at = dg_move_words<dg_sixteen, 8>(at, DG_THREADS, target, source, nbytes / 16);
        at = dg_move_words<dg_sixteen, 4>(at, team.threads, target, source, nbytes / 16);
        at = dg_move_words<dg_sixteen, 2>(at, team.threads, target, source, nbytes / 16);
        dg_move_words<dg_sixteen, 1>(at, team.threads, target, source, nbytes / 16);
        done = nbytes / 16 * 16;
    } else if (either % 4 == 0) {
        at = dg_move_words<uint32_t, 8>(at, team.threads, target, source, nbytes / 4);
        dg_move_words<uint32_t, 1>(at, team.threads, target, source, nbytes / 4);
        done = nbytes / 4 * 4;
    }
    at = dg_move_words<uint8_t, 4>(done + team.thread, team.threads, target, source, nbytes);
    dg_move_words<uint8_t, 1>(at, team.threads, target, source, nbytes);
}
#else
DG_FN dg_team dg_team_for(int32_t jobs) {
    const dg_team team = {0, 1, 0, 1};
    return team;
}
DG_FN void dg_move(dg_team team, void* target, const void* source, int32_t nbytes) { __builtin_memcpy(target, source, nbytes); }
#endif
#define DG_ALL dg_team_for(1)

#if DG_HOST && defined(__x86_64__)
/* `dg_move` into an outbox. Stores that pass by the cache need not first take the lines back from the reader's. That
 * halves the time between distant cores, and doubles it between neighbours. A virtual machine does not tell which
 * these are, so every 32nd long copy tries the way that was slower. The reader cannot tell them apart. */
DG_FN void dg_send(dg_team team, char* outbox, const void* source, int32_t nbytes) {
    typedef long long dg_sixteen __attribute__((vector_size(16), aligned(1)));
    static _Thread_local float ticks_per_byte[2] = {1e6f, 1e6f};
    static _Thread_local uint32_t copies;
    if (nbytes < 16384) return dg_move(team, outbox, source, nbytes);
    const bool passes_by = (ticks_per_byte[1] < ticks_per_byte[0]) != (++copies % 32 == 0);
    const uint64_t began = __builtin_ia32_rdtsc();
    int32_t done = 0;
    for (; passes_by && done + 16 <= nbytes; done += 16) {
        __asm__("movntdq %1, %0" : "=m"(*(dg_sixteen*)(outbox + done)) : "x"(*(const dg_sixteen*)((const char*)source + done)));
    }
    dg_move(team, outbox + done, (const char*)source + done, nbytes - done);
    __asm__ volatile("sfence" ::: "memory");
    /* A copy that was interrupted must count for little. */
    const float ticks = (float)(__builtin_ia32_rdtsc() - began + 1) / nbytes, most = 1.25f * ticks_per_byte[passes_by];
    ticks_per_byte[passes_by] = ticks < most ? ticks : most;
}
#else
#define dg_send dg_move
#endif

/* An entry point whose `body` works on the lane `number`. */
#if DG_GPU
#define DG_LANE_KERNEL(name, parameters, body)                                     \
    extern "C" __global__ void __launch_bounds__(DG_THREADS, 2) name(parameters) { \
        DG_BEGIN_WAITING_KERNEL();                                                 \
        const int32_t number = blockIdx.x;                                         \
        body                                                                       \
    }
#else
#define DG_LANE_KERNEL(name, parameters, body)                   \
    void name(int64_t first, int64_t last, parameters) {         \
        for (int32_t number = first; number < last; number++) body \
    }
#endif

#endif
