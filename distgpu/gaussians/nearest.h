/* The three nearest points, in a complete binary tree of boxes over points that are in Z-order.
 *
 * Node 1 is the root, node n has the children 2n and 2n + 1, and each leaf has the next DG_LEAF points.
 * Only distances are kept, so ties cannot matter. A box's distance is rounded just as its points' are, and so
 * is never above theirs: the result is that of comparing all pairs, whatever the tree. */

/* The least mean square distance. A search ends once it is clear that the result is no more than this. */
#define DG_LEAST_SQUARE 1e-14

typedef struct {
    double x, y, z;
} dg_place;

/* An empty one runs from infinity to minus infinity. */
typedef struct {
    dg_place low, high;
} dg_box;

/* Squared distances, ascending. */
typedef struct {
    double first, second, third;
} dg_nearest;

DG_FN double dg_lesser(double a, double b) { return a < b ? a : b; }
DG_FN double dg_greater(double a, double b) { return a > b ? a : b; }

DG_FN dg_box dg_enclose(dg_box box, dg_place low, dg_place high) {
    const dg_box wider = {
        {dg_lesser(box.low.x, low.x), dg_lesser(box.low.y, low.y), dg_lesser(box.low.z, low.z)},
        {dg_greater(box.high.x, high.x), dg_greater(box.high.y, high.y), dg_greater(box.high.z, high.z)}};
    return wider;
}

DG_FN double dg_square_length(double x, double y, double z) { return x * x + y * y + z * z; }

DG_FN double dg_to_box(dg_place p, dg_box box) {
    return dg_square_length(dg_lesser(dg_greater(p.x, box.low.x), box.high.x) - p.x,
                            dg_lesser(dg_greater(p.y, box.low.y), box.high.y) - p.y,
                            dg_lesser(dg_greater(p.z, box.low.z), box.high.z) - p.z);
}

DG_FN dg_nearest dg_admit(dg_nearest best, double square) {
    const dg_nearest next = {dg_lesser(best.first, square), dg_greater(best.first, dg_lesser(best.second, square)),
                             dg_greater(best.second, dg_lesser(best.third, square))};
    return next;
}

/* A walk from `node`, nearer child first. It needs no stack: bit k of `owed` says that the sibling of the
 * node's k-th ancestor is still to be visited. Without points, `third` becomes -1 if any leaf is in reach. */
DG_FN dg_nearest dg_search(const dg_box* boxes, uint32_t leaves, const dg_place* points, int64_t count, dg_place p,
                           int64_t itself, uint32_t node, uint32_t owed, dg_nearest best) {
    while (best.third > DG_LEAST_SQUARE) {
        while (node < leaves) {
            const double left = dg_to_box(p, boxes[2 * node]), right = dg_to_box(p, boxes[2 * node + 1]);
            if (!(dg_lesser(left, right) < best.third)) break;
            node = 2 * node + (right < left);
            owed = owed << 1 | (dg_greater(left, right) < best.third);
        }
        if (node >= leaves) {
            if (!points) {
                best.third = -1.0;
                return best;
            }
            const int64_t start = (int64_t)(node - leaves) * DG_LEAF;
            const int64_t stop = start + DG_LEAF < count ? start + DG_LEAF : count;
            for (int64_t other = start; other < stop; other++) {
                const dg_place q = points[other];
                const double square = dg_square_length(q.x - p.x, q.y - p.y, q.z - p.z);
                best = dg_admit(best, other == itself ? DG_INF : square);
            }
        }
        do {
            if (!owed) return best;
            for (; !(owed & 1); owed >>= 1) node >>= 1;
            node ^= 1;
            owed ^= 1;
        } while (!(dg_to_box(p, boxes[node]) < best.third));
    }
    return best;
}
