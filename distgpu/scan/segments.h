/* The operator that is defined so far, started again wherever the last input changes (see arrays.h).
 *
 * A partial has the value of its range's last segment, and the ids at both of its ends. So an element needs nothing
 * of its neighbour, which may lie in another tile or on another rank. Ids may recur, so equal ends prove nothing. */
#define DG_WHOLE 0
#define DG_BROKEN 1
#define DG_EMPTY 2

#undef DG_MEMBERS
#define DG_MEMBERS(field) field(DG_ID, first_id) field(DG_ID, last_id) DG_FIELDS(field) field(int32_t, state)
typedef struct { DG_MEMBERS(DG_MEMBER) } dg_segmented;

#define DG_COPY_MEMBER(Type, name) to.name = from.name;
DG_FN dg_partial dg_last_segment(dg_segmented from) { dg_partial to; DG_FIELDS(DG_COPY_MEMBER) return to; }
DG_FN dg_segmented dg_segment(dg_partial from, DG_ID first, DG_ID last, int32_t state) {
    dg_segmented to;
    DG_FIELDS(DG_COPY_MEMBER)
    to.first_id = first, to.last_id = last, to.state = state;
    return to;
}

DG_FN dg_partial dg_either(bool first, dg_partial a, dg_partial b) {
#define DG_EITHER(Type, name) a.name = first ? a.name : b.name;
    DG_FIELDS(DG_EITHER)
    return a;
}

DG_FN dg_segmented dg_segmented_combine(dg_segmented a, dg_segmented b) {
    const bool empty = a.state == DG_EMPTY, restarts = (b.state != DG_WHOLE) | (a.last_id != b.first_id);
    const dg_partial last = dg_last_segment(b);
    return dg_segment(dg_either(restarts, last, dg_combine(dg_last_segment(a), last)), empty ? b.first_id : a.first_id,
                      b.last_id, empty ? b.state : a.state | restarts);
}

DG_FN dg_segmented dg_segmented_identity(void) { return dg_segment(dg_identity(), 0, 0, DG_EMPTY); }

#if DG_COMPOUND
#define DG_INNER(x) (x)
#define DG_OUTER(y) y
#else
#define DG_INNER(x) (x).at0
#define DG_OUTER(y) {y}
#endif

DG_FN dg_segmented dg_segmented_read(dg_in x) { return dg_segment(dg_read(DG_INNER(x)), DG_ID_OF(x), DG_ID_OF(x), DG_WHOLE); }

DG_FN dg_out dg_segmented_result(dg_segmented p, bool exclusive) {
    const dg_out y = DG_OUTER(dg_result(dg_last_segment(p), exclusive));
    return y;
}

DG_FN dg_out dg_result_before(dg_segmented p, dg_in x) {
    const dg_out y = DG_OUTER(dg_result(dg_either(p.last_id == DG_ID_OF(x), dg_last_segment(p), dg_identity()), true));
    return y;
}

#define dg_partial dg_segmented
#define dg_combine dg_segmented_combine
#define dg_identity dg_segmented_identity
#define dg_read dg_segmented_read
#define dg_result dg_segmented_result
