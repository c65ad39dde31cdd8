/* allreduce in one launch, folded from the first rank to the last.
 *
 * One-shot: every rank sends all of a span to every other, and folds it. Two-shot: a piece has a span for each
 * rank, which folds that one and sends the result round. It takes two steps, and moves 2 / P of the bytes. */
#include "lane.h"
#include "kernel/numbers.h"
#include "comm/fold.h"

/* dg_fold_by folds `own` and the inboxes into `out`, and with `spread` into the outboxes too. */
#if DG_HOST
#define DG_TILE 128
#define DG_EACH_ELEMENT(k) _Pragma("omp simd") for (int32_t k = 0; k < length; k++)

DG_FN void dg_fold_by(int op, const dg_lane* lane, const ELEMENT* own, ELEMENT* out, int32_t count, bool spread) {
    for (int32_t at = 0; at < count; at += DG_TILE) {
        const int32_t length = dg_within(count, at, DG_TILE);
        const ELEMENT* first = (lane->rank ? (const ELEMENT*)dg_inbox(lane, 0) : own) + at;
        Value totals[DG_TILE];
        for (int32_t p = 1; p < lane->size; p++) {
            const ELEMENT* row = (p == lane->rank ? own : (const ELEMENT*)dg_inbox(lane, p)) + at;
            if (p == 1) {
                DG_EACH_ELEMENT(k) totals[k] = fold(op, fold_load(op, first[k]), fold_load(op, row[k]));
            } else {
                DG_EACH_ELEMENT(k) totals[k] = fold(op, totals[k], fold_load(op, row[k]));
            }
        }
        DG_EACH_ELEMENT(k) out[at + k] = fold_store(totals[k]);
    }
    for (int32_t p = 0; spread && p < lane->size; p++) {
        if (p != lane->rank) dg_send(DG_ALL, dg_outbox(lane, p), out, count * sizeof(ELEMENT));
    }
}

#else
#define DG_PACK ((int32_t)(16 / sizeof(ELEMENT)))
#define DG_EACH(n, count) _Pragma("unroll") for (int32_t n = 0; n < (count); n++)

struct alignas(16) dg_pack { ELEMENT at[DG_PACK]; };

DG_FN const ELEMENT* dg_row(const dg_lane* lane, const ELEMENT* own, int32_t p) {
    return p == lane->rank ? own : (const ELEMENT*)dg_inbox(lane, p);
}

/* Folds this thread's packs from `at` on, PACKS at a time, and returns the next. The loads of two rows are in
 * flight at once, which takes half of the registers. */
template <int PACKS>
DG_FN int32_t dg_fold_packs(int op, const dg_lane* lane, const ELEMENT* own, ELEMENT* out, int32_t at, int32_t count, bool spread) {
    _Pragma("unroll 1") for (; at + (PACKS - 1) * DG_THREADS < count; at += PACKS * DG_THREADS) {
        Value totals[PACKS][DG_PACK];
        dg_pack packs[PACKS];
        DG_EACH(m, PACKS) packs[m] = ((const dg_pack*)dg_row(lane, own, 0) + at)[m * DG_THREADS];
        DG_EACH(m, PACKS) DG_EACH(k, DG_PACK) totals[m][k] = fold_load(op, packs[m].at[k]);
        _Pragma("unroll 1") for (int32_t p = 1; p < lane->size; p++) {
            DG_EACH(m, PACKS) packs[m] = ((const dg_pack*)dg_row(lane, own, p) + at)[m * DG_THREADS];
            DG_EACH(m, PACKS) DG_EACH(k, DG_PACK) totals[m][k] = fold(op, totals[m][k], fold_load(op, packs[m].at[k]));
        }
        DG_EACH(m, PACKS) DG_EACH(k, DG_PACK) packs[m].at[k] = fold_store(totals[m][k]);
        _Pragma("unroll 1") for (int32_t p = spread ? 0 : lane->rank; p < (spread ? lane->size : lane->rank + 1); p++) {
            dg_pack* target = (dg_pack*)(p == lane->rank ? (char*)out : dg_outbox(lane, p)) + at;
            DG_EACH(m, PACKS) target[m * DG_THREADS] = packs[m];
        }
    }
    return at;
}

DG_FN void dg_fold_by(int op, const dg_lane* lane, const ELEMENT* own, ELEMENT* out, int32_t count, bool spread) {
    const bool aligned = ((uint32_t)(uint64_t)own | (uint32_t)(uint64_t)out) % 16 == 0;
    const int32_t packs = aligned && count > DG_THREADS ? count / DG_PACK : 0;
    int32_t at = DG_THREAD;
    if (sizeof(Value) == sizeof(ELEMENT) && sizeof(Value) >= 4) at = dg_fold_packs<4>(op, lane, own, out, at, packs, spread);
    if (sizeof(ELEMENT) > 1) at = dg_fold_packs<2>(op, lane, own, out, at, packs, spread);
    dg_fold_packs<1>(op, lane, own, out, at, packs, spread);
    _Pragma("unroll 1") for (at = packs * DG_PACK + DG_THREAD; at < count; at += DG_THREADS) {
        Value total = fold_identity(op);
        for (int32_t first = 0; first < lane->size; first += 4) {
            ELEMENT rows[4];
            DG_EACH(n, 4) rows[n] = dg_row(lane, own, first + n < lane->size ? first + n : lane->rank)[at];
            DG_EACH(n, 4) {
                if (first + n < lane->size) total = first + n ? fold(op, total, fold_load(op, rows[n])) : fold_load(op, rows[n]);
            }
        }
        out[at] = fold_store(total);
        for (int32_t p = 0; spread && p < lane->size; p++) {
            if (p != lane->rank) ((ELEMENT*)dg_outbox(lane, p))[at] = fold_store(total);
        }
    }
}
#endif

DG_FN void dg_fold(int op, const dg_lane* lane, const ELEMENT* own, ELEMENT* out, int32_t count, bool spread) {
    if (op == FOLD_SUM) dg_fold_by(FOLD_SUM, lane, own, out, count, spread);
#if DG_HOST /* It vectorises only an operator that it knows. */
    else if (op == FOLD_MAX) dg_fold_by(FOLD_MAX, lane, own, out, count, spread);
    else if (op == FOLD_MIN) dg_fold_by(FOLD_MIN, lane, own, out, count, spread);
#endif
    else dg_fold_by(op, lane, own, out, count, spread);
}

#define DG_ALLREDUCE_PARAMETERS                                                                     \
    DG_WAIT_PARAMETERS, int32_t slot_bytes, int32_t lanes, const ELEMENT *x, ELEMENT *out, int64_t length, \
        int32_t span, int32_t op, int32_t shots

/* The other ranks that this thread's team serves, and where in a piece the span of each starts. */
#define DG_EACH_OTHER(p, its) \
    for (int32_t n = team.first, p, its; p = n + (n >= lane.rank), its = p * stride, p < lane.size; n += team.step)

DG_FN void dg_allreduce_on(dg_lane lane, int32_t lanes, const ELEMENT* x, ELEMENT* out, int64_t length, int32_t span,
                           int32_t op, int32_t shots) {
    const uint32_t others = (~0u >> (32 - lane.size)) & ~(1u << lane.rank);
    const int32_t two = shots - 1, stride = two ? span : 0, width = sizeof(ELEMENT);
    const int32_t piece = two ? span * lane.size : span, mine = lane.rank * stride;
    for (; lane.step != DG_FINISHED; lane.step++) {
        const int64_t start = ((int64_t)(lane.step >> two) * lanes + lane.number) * piece;
        const int32_t count = dg_within(length, start, piece);
        const bool second = lane.step & two;
        const dg_team team = dg_team_for(lane.size - 1);
        if (!count) break;
        DG_EACH_OTHER(p, its) {
            if (!second && dg_sends(&lane)) dg_send(team, dg_outbox(&lane, p), x + start + its, dg_within(count, its, span) * width);
        }
        if (!dg_meet(&lane, others)) return;
        if (lane.failed) {
            dg_spoil(out + start, count * width);
        } else if (second) {
            DG_EACH_OTHER(p, its) dg_move(team, out + start + its, dg_inbox(&lane, p), dg_within(count, its, span) * width);
        } else {
            dg_fold(op, &lane, x + start + mine, out + start + mine, dg_within(count, mine, span), two);
        }
    }
    dg_close_lane(&lane);
}

#define DG_ALLREDUCE                                                                                                   \
    {                                                                                                                  \
        DG_GROUP_WIDE dg_peers peers;                                                                                  \
        dg_allreduce_on(dg_open_lane(DG_WAIT_ARGUMENTS, slot_bytes, number, &peers), lanes, x, out, length, span, op, shots); \
    }

DG_LANE_KERNEL(dg_allreduce, DG_ALLREDUCE_PARAMETERS, DG_ALLREDUCE)
