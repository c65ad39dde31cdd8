/* The arrays that a scan reads and writes. DG_INPUTS(X) and DG_OUTPUTS(X) are X(number, element type) for each.
 *
 * With DG_SEVERAL, a dg_in has an element of each input as its members at0, at1 and so on, and a dg_out one of each
 * output. A `Compound` operator's header follows this one. It defines DG_FIELDS, dg_partial (by DG_DECLARE_PARTIAL),
 * dg_read, dg_combine, dg_identity and dg_result, as operators.h does for the others. The identity is only ever the
 * left operand. Past the end of a line, any values are read and combined, and reach no result.
 *
 * With DG_SEES_ELEMENT, the scan is exclusive, and each result is dg_result_before(prefix, the element after it). */
#include "operators.h"

#if DG_SEVERAL
#define DG_ELEMENT(k, Type) Type at##k;
typedef struct { DG_INPUTS(DG_ELEMENT) } dg_inputs;
typedef struct { DG_OUTPUTS(DG_ELEMENT) } dg_outputs;
#define dg_in dg_inputs
#define dg_out dg_outputs
#define DG_OF(element, k) (element).at##k
#else
#define DG_INPUTS(X) X(0, dg_in)
#define DG_OUTPUTS(X) X(0, dg_out)
#define DG_OF(element, k) (element)
#endif

#if DG_SEES_ELEMENT
#define DG_RESULT(usual, prefix, element) dg_result_before(prefix, element)
#else
#define DG_RESULT(usual, prefix, element) (usual)
#endif

/* An input's, in elements. They are 0 where it is broadcast, and `column` is otherwise 1. */
typedef struct { int64_t row, position, column; } dg_strides;
#define DG_STRIDE_PARAMETERS(k) int64_t row_stride##k, int64_t position_stride##k, int64_t column_stride##k,
#define DG_STRIDES(k, Type) {row_stride##k, position_stride##k, column_stride##k},
