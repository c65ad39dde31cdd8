#define DG_ARRAY(T) T*
#include "fhe/rotate.h"

/* Each is compiled by itself, and `static` lets the compiler leave out the other. */
static void dg_spectra(int64_t first, int64_t last, DG_SPECTRA_PARAMETERS) {
    for (int64_t group = first; group < last; group++) DG_SPECTRA(group);
}

static void dg_rotate(int64_t first, int64_t last, DG_ROTATE_PARAMETERS) {
    for (int64_t group = first; group < last; group++) DG_ROTATE(group);
}
