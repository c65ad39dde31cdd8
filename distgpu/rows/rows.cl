#include "rows/rows_lanes.h"

__kernel void dg_copy_rows(DG_ROWS_PARAMETERS) { DG_COPY_ROWS((int64_t)get_global_id(0)) }
