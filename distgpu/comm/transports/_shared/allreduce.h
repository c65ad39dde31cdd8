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
#ifndef DG_PACKS
#define DG_PACKS 4
#endif
#define DG_EACH_ELEMENT(k) _Pragma("unroll") for (int32_t k = 0; k < DG_PACK; k++)
#define DG_EACH_ROW(n) _Pragma("unroll") for (int32_t n = 0; n < ROWS; n++) if (first + n < lane->size)
#define DG_EACH_PACK(m, at) _Pragma("unroll") for (int32_t m = 0, at = start; m < PACKS; m++, at += pitch) if (at < count)

struct alignas(16) dg_pack { ELEMENT at[DG_PACK]; };

/* A slot holds whole packs. The user's arrays may end within one, or be less aligned. */
DG_FN bool dg_whole(const ELEMENT* at, int32_t left) { return left >= DG_PACK && (uint64_t)at % 16 == 0; }

DG_FN dg_pack dg_load_pack(const ELEMENT* at, int32_t left) {
    if (dg_whole(at, left)) return *(const dg_pack*)at;
    dg_pack pack;
    DG_EACH_ELEMENT(k) pack.at[k] = at[k < left ? k : 0];
    return pack;
}

DG_FN void dg_store_pack(ELEMENT* at, int32_t left, dg_pack pack) {
    if (dg_whole(at, left)) {
        *(dg_pack*)at = pack;
    } else {
        DG_EACH_ELEMENT(k) if (k < left) at[k] = pack.at[k];
    }
}

/* A thread has ROWS x PACKS loads in flight. */
template <int ROWS, int PACKS>
DG_FN void dg_fold_packs(int op, const dg_lane* lane, const ELEMENT* own, ELEMENT* out, int32_t count, bool spread) {
    const int32_t pitch = DG_THREADS * DG_PACK;
    for (int32_t start = DG_THREAD * DG_PACK; start < count; start += PACKS * pitch) {
        Value totals[PACKS][DG_PACK];
        for (int32_t first = 0; first < lane->size; first += ROWS) {
            dg_pack rows[ROWS][PACKS];
            DG_EACH_ROW(n) {
                const ELEMENT* row = first + n == lane->rank ? own : (const ELEMENT*)dg_inbox(lane, first + n);
                DG_EACH_PACK(m, at) rows[n][m] = dg_load_pack(row + at, count - at);
            }
            DG_EACH_ROW(n) DG_EACH_PACK(m, at) DG_EACH_ELEMENT(k) {
                const Value next = fold_load(op, rows[n][m].at[k]);
                totals[m][k] = first + n ? fold(op, totals[m][k], next) : next;
            }
        }
        DG_EACH_PACK(m, at) {
            dg_pack result;
            DG_EACH_ELEMENT(k) result.at[k] = fold_store(totals[m][k]);
            dg_store_pack(out + at, count - at, result);
            for (int32_t p = 0; spread && p < lane->size; p++) {
                if (p != lane->rank) *(dg_pack*)((ELEMENT*)dg_outbox(lane, p) + at) = result;
            }
        }
    }
}

DG_FN void dg_fold_by(int op, const dg_lane* lane, const ELEMENT* own, ELEMENT* out, int32_t count, bool spread) {
    if (op == FOLD_SUM && sizeof(ELEMENT) > 1 && count > DG_THREADS * DG_PACK) {
        dg_fold_packs<2, sizeof(ELEMENT) < 4 ? 2 : DG_PACKS>(FOLD_SUM, lane, own, out, count, spread);
    } else {
        dg_fold_packs<4, 1>(op, lane, own, out, count, spread);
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

/* The other ranks that this thread's team serves, and where the span of each starts. */
#define DG_EACH_OTHER(p, its) \
    for (int64_t n = team.first, p, its; p = n + (n >= lane.rank), its = start + p * stride, p < lane.size; n += team.step)

DG_FN void dg_allreduce_on(dg_lane lane, int32_t lanes, const ELEMENT* x, ELEMENT* out, int64_t length, int32_t span,
                           int32_t op, int32_t shots) {
    const uint32_t others = (~0u >> (32 - lane.size)) & ~(1u << lane.rank);
    const int32_t two = shots - 1, stride = two ? span : 0, width = sizeof(ELEMENT);
    const int64_t piece = two ? (int64_t)span * lane.size : span;
    const dg_team team = dg_team_for(lane.size - 1);
    for (; lane.step != DG_FINISHED; lane.step++) {
        const int64_t start = ((int64_t)(lane.step >> two) * lanes + lane.number) * piece;
        const bool second = lane.step & two;
        if (start >= length) break;
        DG_EACH_OTHER(p, its) {
            if (!second && dg_sends(&lane)) dg_send(team, dg_outbox(&lane, p), x + its, dg_within(length, its, span) * width);
        }
        if (!dg_meet(&lane, others)) return;
        const int64_t mine = start + (int64_t)lane.rank * stride;
        if (lane.failed) {
            dg_spoil(out + start, dg_within(length, start, piece) * width);
        } else if (second) {
            DG_EACH_OTHER(p, its) dg_move(team, out + its, dg_inbox(&lane, p), dg_within(length, its, span) * width);
        } else {
            dg_fold(op, &lane, x + mine, out + mine, dg_within(length, mine, span), two);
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
