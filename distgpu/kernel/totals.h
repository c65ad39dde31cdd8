/* What a loop does with the values that its body returns: each group leaves their totals as a dg_partial of operators.h.
 *
 * DG_EACH_TOTAL(X) is X(type, name, combine, identity, stored type, array, pitch, place) for each member of each. */
#define DG_COMBINE_sum(a, b) ((a) + (b))
#define DG_COMBINE_max(a, b) ((a) > (b) ? (a) : (b))
#define DG_COMBINE_min(a, b) ((a) < (b) ? (a) : (b))

#define DG_BEGIN_TOTAL(Type, name, combine, identity, ...) Type name = identity;
#define DG_ADD_TO_TOTAL(Type, name, combine, ...) name = DG_COMBINE_##combine(name, dg_one.name);
#define DG_STORE_TOTAL(Type, name, combine, identity, Stored, array, pitch, place) \
    DG_POINTER(Stored, array)[group * pitch + place] = (Stored)name;

#if DG_TOTALS
#define DG_CELL(i, j, k) { const dg_totals dg_one = DG_BODY(i, j, k); DG_EACH_TOTAL(DG_ADD_TO_TOTAL) }
#else
#define DG_CELL(i, j, k) { DG_BODY(i, j, k); }
#endif
