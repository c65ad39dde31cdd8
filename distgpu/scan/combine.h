/* The user's operator (see arrays.h). DG_VALUES(X) is X(number, form, real or complex, what narrows a member) for
 * each array. DG_COMBINE and DG_START are statements that set dg_p: to the combination, and to the identity. */
#include "python.h"
DG_END_OF_USER_CODE
#undef DG_END_OF_USER_CODE
#define DG_END_OF_USER_CODE

DG_DECLARE_PARTIAL

DG_FN dg_partial dg_combine(dg_partial dg_left, dg_partial dg_right) { dg_partial dg_p; DG_COMBINE return dg_p; }
DG_FN dg_partial dg_identity(void) { dg_partial dg_p; DG_START return dg_p; }

#define DG_READ_real(k, form) p.at##k = DG_REAL_PART(form, x.at##k);
#define DG_READ_complex(k, form) p.at##k = x.at##k.re, p.im##k = x.at##k.im;
#define DG_READ(k, form, kind, narrow) DG_READ_##kind(k, form)
DG_FN dg_partial dg_read(dg_in x) { dg_partial p; DG_VALUES(DG_READ) return p; }

#define DG_WRITE_real(k, narrow) y.at##k = narrow(p.at##k);
#define DG_WRITE_complex(k, narrow) y.at##k.re = narrow(p.at##k), y.at##k.im = narrow(p.im##k);
#define DG_WRITE(k, form, kind, narrow) DG_WRITE_##kind(k, narrow)
DG_FN dg_out dg_result(dg_partial p, bool exclusive) { dg_out y; DG_VALUES(DG_WRITE) return y; }
